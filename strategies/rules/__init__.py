"""The stock rules. `nw.optimize(network, rules=[*DEFAULT_RULES, my_rule])` adds to them."""

from netwright.core import IRule
from netwright.strategies.rules.constants import fold_constants
from netwright.strategies.rules.fusion import fuse_batch_normalization, fuse_bias
from netwright.strategies.rules.rearranging import merge_reshapes, merge_transposes, transpose_as_reshape

DEFAULT_RULES: tuple[IRule, ...] = (
    fold_constants,
    fuse_batch_normalization,
    fuse_bias,
    merge_transposes,
    transpose_as_reshape,
    merge_reshapes,
)

__all__ = [
    "DEFAULT_RULES",
    "fold_constants",
    "fuse_batch_normalization",
    "fuse_bias",
    "merge_reshapes",
    "merge_transposes",
    "transpose_as_reshape",
]
