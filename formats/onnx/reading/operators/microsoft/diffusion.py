"""Converts the operators that ONNX Runtime's optimizer leaves in diffusion models, whose images are channels-last."""

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.convolution import for_rank, window_options
from netwright.formats.onnx.reading.operators.microsoft.signatures import DOMAIN, fixed_size, refuse_others
from netwright.layers.checks import require_rank
from netwright.layers.tensor.shorthands import typed_like


@converts("NhwcConv", domain=DOMAIN)
def channels_last_convolution(node: Node) -> OutputSlot:
    refuse_others(node, 3, ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"))
    convolve = for_rank(node, L.convolution1d, L.convolution2d, L.convolution3d)
    options = {**window_options(node), "layout": "NHWC", "groups": node.integer("group", 1)}
    return convolve(node.input(), node.input(1), node.optional(2), **options)


@converts("GroupNorm", "SkipGroupNorm", domain=DOMAIN)
def group_normalization(node: Node) -> list[OutputSlot]:
    has_skip, is_last = node.op_type == "SkipGroupNorm", node.flag("channels_last", True)
    refuse_others(node, 5 if has_skip else 3, ("activation", "channels_last", "epsilon", "groups"))
    total, activation = node.input(), node.integer("activation")
    require_rank("X", total.info, 4, "a batch of images")
    if activation not in (0, 1):
        node.refuse(f"activation={activation}")
    if has_skip:
        if not is_last:
            node.refuse("channels_last=0")
        skip, bias = node.input(3), node.optional(4)
        total += L.expand_dims(skip, (1, 2)) if skip.info.rank == 2 else skip
        total = total if bias is None else total + bias
    gamma, beta = (typed_like(node.input(index), total) for index in (1, 2))
    groups, epsilon = node.integer("groups"), node.real("epsilon", 1e-5)
    result = L.group_normalization(
        total, gamma, beta, groups=groups, epsilon=epsilon, layout="NHWC" if is_last else "NCHW"
    )
    return [L.swish(result) if activation else result, total]


@converts("BiasSplitGelu", domain=DOMAIN)
def bias_split_gelu(node: Node) -> OutputSlot:
    refuse_others(node, 2, ())
    total = node.input(0) + node.input(1)
    require(fixed_size(node, total) % 2 == 0, f"the input is {total.info}, whose features cannot be halved")
    values, gates = L.split(total, 2, -1)
    return values * L.gelu(gates)


@converts("BiasAdd", domain=DOMAIN)
def bias_add(node: Node) -> OutputSlot:
    refuse_others(node, 3, ())
    return node.input(0) + node.input(1) + node.input(2)
