"""The stock rules. `nw.optimize(network, rules=[*DEFAULT_RULES, my_rule])` adds to the default set."""

from netwright.core import IRule as _IRule
from netwright.strategies.rules import (
    common_subexpressions,
    constant_folding,
    fusion,
    identities,
    padding,
    quantized,
    recognition,
    space_to_depth,
    transposes,
)
from netwright.strategies.rules.common_subexpressions import *
from netwright.strategies.rules.constant_folding import *
from netwright.strategies.rules.fusion import *
from netwright.strategies.rules.identities import *
from netwright.strategies.rules.layouts import *
from netwright.strategies.rules.padding import *
from netwright.strategies.rules.precision import *
from netwright.strategies.rules.quantized import *
from netwright.strategies.rules.recognition import *
from netwright.strategies.rules.space_to_depth import *
from netwright.strategies.rules.transposes import *

# At each layer the first rule that fits is applied, so those that recognize large patterns precede those that nibble.
DEFAULT_RULES: tuple[_IRule, ...] = (
    *constant_folding.RULES,
    *identities.RULES,
    *quantized.RULES,
    *recognition.RULES,
    *common_subexpressions.RULES,
    *fusion.RULES,
    *padding.RULES,
    *space_to_depth.RULES,
    *transposes.RULES,
)
