"""The stock rules, which `nw.optimize` applies. `nw.optimize(network, [*DEFAULT_RULES, my_rule])` adds one to them."""

from netwright.core import IRule
from netwright.strategies.layout.propagation import merge_transposes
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
from netwright.strategies.rules.activations import recognize_activation
from netwright.strategies.rules.attention import recognize_attention
from netwright.strategies.rules.bags import recognize_embedding_bag
from netwright.strategies.rules.common_subexpressions import merge_duplicates
from netwright.strategies.rules.constant_folding import (
    fold_constants,
    inline_known_branch,
    inputs_as_parameters,
    resolve_reshape,
)
from netwright.strategies.rules.fusion import fuse_batch_normalization, fuse_bias, fuse_scale, merge_constant_arithmetic
from netwright.strategies.rules.grouped_heads import share_key_heads
from netwright.strategies.rules.identities import (
    merge_clamps,
    merge_concats,
    remove_broadcast,
    remove_identity,
    remove_neutral_arithmetic,
)
from netwright.strategies.rules.layouts import to_layout
from netwright.strategies.rules.normalizations import (
    fuse_normalization_bias,
    fuse_normalization_scale,
    recognize_distributed_normalization,
    recognize_group_normalization,
    recognize_normalization,
)
from netwright.strategies.rules.numpy_idioms import (
    recognize_relu,
    recognize_sigmoid,
    recognize_softmax,
    recognize_swish,
)
from netwright.strategies.rules.padding import fold_pad_into_convolution, fold_pad_into_pooling
from netwright.strategies.rules.precision import to_float16
from netwright.strategies.rules.quantized import (
    fuse_quantization,
    fuse_quantized_weights,
    merge_reinterprets,
    move_quantize_up,
    remove_requantization,
)
from netwright.strategies.rules.quantized_weights import pack_quantized_weights
from netwright.strategies.rules.space_to_depth import batch_to_space_as_depth_to_space
from netwright.strategies.rules.transposes import (
    merge_reshapes,
    merge_reshapes_around_transpose,
    move_transpose_up,
    transpose_as_reshape,
    transpose_into_matmul,
    transpose_result_once,
)

__all__ = [
    "DEFAULT_RULES",
    "batch_to_space_as_depth_to_space",
    "fold_constants",
    "fold_pad_into_convolution",
    "fold_pad_into_pooling",
    "fuse_batch_normalization",
    "fuse_bias",
    "fuse_normalization_bias",
    "fuse_normalization_scale",
    "fuse_quantization",
    "fuse_quantized_weights",
    "fuse_scale",
    "inline_known_branch",
    "inputs_as_parameters",
    "merge_clamps",
    "merge_concats",
    "merge_constant_arithmetic",
    "merge_duplicates",
    "merge_reinterprets",
    "merge_reshapes",
    "merge_reshapes_around_transpose",
    "merge_transposes",
    "move_quantize_up",
    "move_transpose_up",
    "pack_quantized_weights",
    "recognize_activation",
    "recognize_attention",
    "recognize_distributed_normalization",
    "recognize_embedding_bag",
    "recognize_group_normalization",
    "recognize_normalization",
    "recognize_relu",
    "recognize_sigmoid",
    "recognize_softmax",
    "recognize_swish",
    "remove_broadcast",
    "remove_identity",
    "remove_neutral_arithmetic",
    "remove_requantization",
    "resolve_reshape",
    "share_key_heads",
    "to_float16",
    "to_layout",
    "transpose_as_reshape",
    "transpose_into_matmul",
    "transpose_result_once",
]

# At each layer the first rule that fits is applied, so those that recognize large patterns precede those that nibble.
DEFAULT_RULES: tuple[IRule, ...] = (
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
"""The rules that `optimize` and `compile` apply, in the order in which they are tried."""
