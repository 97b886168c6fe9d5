"""Converts convolutions, transposed and deformable ones too, and Col2Im."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.layers.checks import require_rank

T = TypeVar("T")

_AUTO_PADDING = {"NOTSET": None, "": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _spatial_rank(node: Node) -> int:
    info = node.input().info
    require(info.rank > 2, f"the input is {info}, but needs a batch, channels and spatial axes")
    return info.rank - 2


def window_options(node: Node, count: int | None = None) -> dict[str, Any]:
    """Return a builder's strides, dilations, padding and layout, for `count` spatial axes or else the input's."""
    count = count or _spatial_rank(node)
    pads = node.integers("pads", ()) or (0,) * 2 * count
    require(len(pads) == 2 * count, f"pads must have {2 * count} entries for the input {node.input().info}")
    pairs = list(zip(pads[:count], pads[count:], strict=True))
    steps = {name: node.integers(name, ()) or (1,) * count for name in ("strides", "dilations")}
    return {**steps, "padding": node.choice("auto_pad", _AUTO_PADDING, "NOTSET") or pairs, "layout": "NCHW"}


def for_rank(node: Node, *builders: T) -> T:
    """Pick the builder for the node's input, out of those for 1, 2 and 3 spatial axes."""
    count = _spatial_rank(node)
    return builders[count - 1] if count <= len(builders) else node.refuse(f"{count} spatial axes")


def _checked_weights(node: Node, weights: OutputSlot) -> OutputSlot:
    if not weights.info.is_static:
        node.refuse("weights whose shape varies")
    require_rank("weights", weights.info, node.input().info.rank, "that of the input")
    kernel = weights.info.static_shape[2:]
    require(node.integers("kernel_shape", kernel) == kernel, f"kernel_shape differs from the weights, {weights.info}")
    return weights


def convolution_for(node: Node, weights: OutputSlot) -> Callable[..., OutputSlot]:
    """Return the builder for the node's input and these weights, with the node's options bound."""
    convolve = for_rank(node, L.convolution1d, L.convolution2d, L.convolution3d)
    _checked_weights(node, weights)
    return functools.partial(convolve, groups=node.integer("group"), **window_options(node))


def is_depthwise(node: Node, weights: OutputSlot) -> bool:
    """Whether a convolution of images has constant weights and a group for each of several channels."""
    groups, input = node.integer("group"), node.input().info
    one_each = weights.info.shape[1] == 1 and input.shape[1] == groups
    return input.rank == 4 and groups > 1 and one_each and weights.const_tensor is not None


@converts("Conv")
def convolution(node: Node) -> OutputSlot:
    input, weights, bias = node.input(), node.input(1), node.optional(2)
    convolve = convolution_for(node, weights)
    if is_depthwise(node, weights):
        return L.depthwise_convolution2d(input, node.transposed(weights, (1, 2, 3, 0)), bias, **window_options(node))
    return convolve(input, weights, bias)


@converts("ConvTranspose")
def transpose_convolution(node: Node) -> OutputSlot:
    convolve = for_rank(node, L.transpose_convolution1d, L.transpose_convolution2d, L.transpose_convolution3d)
    weights, groups, options = _checked_weights(node, node.input(1)), node.integer("group"), window_options(node)
    inputs, outputs, *kernel = weights.info.static_shape
    require(groups > 0 and inputs % groups == 0, f"group={groups} must be positive and divide {inputs} input channels")
    if groups == 1:
        weights = node.transposed(weights, (1, 0, *range(2, weights.info.rank)))
    else:
        grouped = L.transpose(L.reshape(weights, (groups, inputs // groups, outputs, -1)), (0, 2, 1, 3))
        weights = L.reshape(grouped, (groups * outputs, inputs // groups, *kernel))
    if shape := node.integers("output_shape", ()):
        options["output_shape"] = shape[-len(kernel) :]
        options["padding"] = "same" if options["padding"] == "same" else "same_lower"
    options["output_padding"] = node.integers("output_padding", ()) or 0
    return convolve(node.input(), weights, node.optional(2), groups=groups, **options)


@converts("DeformConv")
def deformable_convolution(node: Node) -> OutputSlot:
    inputs = node.input(), _checked_weights(node, node.input(1)), node.input(2), node.optional(3), node.optional(4)
    groups, offset_groups = node.integer("group"), node.integer("offset_group")
    return L.deformable_convolution(*inputs, groups=groups, offset_groups=offset_groups, **window_options(node))


@converts("Col2Im")
def col2im(node: Node) -> OutputSlot:
    input, image, block = node.inputs
    if not isinstance(count := dims.most_specific(image.info.size, block.info.size), int):
        node.refuse("a number of axes that varies")
    image, block = (shape if shape.info.is_static else L.reshape(shape, count) for shape in (image, block))
    return L.col2im(input, image, block, **window_options(node, count))
