"""Lists the rules that recognize layers which exporters write out as their parts, in the order of trying."""

from netwright.strategies.rules.activations import recognize_activation
from netwright.strategies.rules.attention import recognize_attention
from netwright.strategies.rules.bags import recognize_embedding_bag
from netwright.strategies.rules.grouped_heads import share_key_heads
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

RULES = (
    recognize_activation,
    recognize_normalization,
    recognize_distributed_normalization,
    recognize_group_normalization,
    fuse_normalization_scale,
    fuse_normalization_bias,
    recognize_softmax,
    recognize_sigmoid,
    recognize_swish,
    recognize_relu,
    recognize_attention,
    share_key_heads,
    recognize_embedding_bag,
)
