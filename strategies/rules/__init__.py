"""The stock rules. `nw.optimize(network, rules=[*DEFAULT_RULES, my_rule])` adds to the default set."""

from netwright.core import IRule as _IRule
from netwright.strategies.rules import (
    blocks,
    constants,
    duplicates,
    fusion,
    identities,
    padding,
    quantized,
    rearranging,
    recognition,
)
from netwright.strategies.rules.blocks import *
from netwright.strategies.rules.constants import *
from netwright.strategies.rules.duplicates import *
from netwright.strategies.rules.fusion import *
from netwright.strategies.rules.identities import *
from netwright.strategies.rules.layouts import *
from netwright.strategies.rules.padding import *
from netwright.strategies.rules.precision import *
from netwright.strategies.rules.quantized import *
from netwright.strategies.rules.rearranging import *
from netwright.strategies.rules.recognition import *

# At each layer the first rule that fits is applied, so those that recognize large patterns precede those that nibble.
DEFAULT_RULES: tuple[_IRule, ...] = (
    *constants.RULES,
    *identities.RULES,
    *quantized.RULES,
    *recognition.RULES,
    *duplicates.RULES,
    *fusion.RULES,
    *padding.RULES,
    *blocks.RULES,
    *rearranging.RULES,
)
