"""Convolutions and pooling, and their transposes."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.registry import converts
from netwright.layers.checks import require_rank
from netwright.layers.nn.window import as_padding

T = TypeVar("T")

_AUTO_PADDING = {"NOTSET": None, "": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _spatial_rank(node: Node) -> int:
    info = node.input().info
    require(info.rank > 2, f"the input is {info}, but needs a batch, channels and spatial axes")
    return info.rank - 2


def window_options(node: Node, count: int | None = None) -> dict[str, Any]:
    """A window builder's strides, dilations, padding and layout, for `count` spatial axes or else the input's."""
    count = count or _spatial_rank(node)
    pads = node.integers("pads", ()) or (0,) * 2 * count
    require(len(pads) == 2 * count, f"pads must have {2 * count} entries for the input {node.input().info}")
    pairs = list(zip(pads[:count], pads[count:], strict=True))
    steps = {name: node.integers(name, ()) or (1,) * count for name in ("strides", "dilations")}
    return {**steps, "padding": node.choice("auto_pad", _AUTO_PADDING, "NOTSET") or pairs, "layout": "NCHW"}


def _for_rank(node: Node, *builders: T) -> T:
    """The builder for the input, out of those for 1, 2 and 3 spatial axes."""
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
    """The builder for the node's input and these weights, with the node's options."""
    convolve = _for_rank(node, L.convolution1d, L.convolution2d, L.convolution3d)
    _checked_weights(node, weights)
    return functools.partial(convolve, groups=node.integer("group"), **window_options(node))


@converts("Conv")
def convolution(node: Node) -> OutputSlot:
    input, weights, bias, groups = node.input(), node.input(1), node.optional(2), node.integer("group")
    convolve = convolution_for(node, weights)
    one_each = weights.info.shape[1] == 1 and input.info.shape[1] == groups
    if input.info.rank == 4 and groups > 1 and one_each and weights.const_tensor:
        return L.depthwise_convolution2d(input, node.transposed(weights, (1, 2, 3, 0)), bias, **window_options(node))
    return convolve(input, weights, bias)


@converts("ConvTranspose")
def transpose_convolution(node: Node) -> OutputSlot:
    convolve = _for_rank(node, L.transpose_convolution1d, L.transpose_convolution2d, L.transpose_convolution3d)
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


def _pool(node: Node, input: OutputSlot, algorithm: str, **options: Any) -> OutputSlot:
    pool = _for_rank(node, L.pooling1d, L.pooling2d, L.pooling3d)
    return pool(input, algorithm, node.integers("kernel_shape"), **options)


def _pool_options(node: Node) -> dict[str, Any]:
    return {**window_options(node), "ceil_mode": node.flag("ceil_mode")}


@converts("MaxPool")
def max_pooling(node: Node) -> OutputSlot | tuple[OutputSlot, ...]:
    if not node.uses_output(1):
        return _pool(node, node.input(), "max", **_pool_options(node))
    window, column_major = node.integers("kernel_shape"), node.flag("storage_order")
    return L.max_pooling_with_indices(node.input(), window, column_major=column_major, **_pool_options(node))


@converts("AveragePool")
def average_pooling(node: Node) -> OutputSlot:
    options: dict[str, Any] = _pool_options(node) | {"count_padding": node.flag("count_include_pad")}
    # Without `pads`, ONNX's reference counts a last window's overhang, and ONNX Runtime does not. PyTorch settles
    # that for ONNX Runtime, but has no dilated averages, so nothing says what such a file means.
    unpadded = not node.has("pads") and not isinstance(options["padding"], str)
    if options["ceil_mode"] and options["count_padding"] and unpadded and max(options["dilations"]) > 1:
        node.refuse("ceil_mode, count_include_pad and dilations but no pads, on which runtimes disagree; state pads")
    return _pool(node, node.input(), "average", **options)


@converts("LpPool")
def lp_pooling(node: Node) -> OutputSlot:
    p, count = node.integer("p"), math.prod(node.integers("kernel_shape"))
    options: dict[str, Any] = window_options(node) | {"count_padding": True}
    if node.flag("ceil_mode") and options["padding"] not in ("same", "same_lower"):
        # As padding, the overhang counts in the mean, so every window's sum is its mean times `count`.
        pairs: Any = as_padding(options["padding"], len(options["strides"]))
        options["padding"] = [np.add(pair, (0, step - 1)) for pair, step in zip(pairs, options["strides"], strict=True)]
    if p == 2:
        return L.multiply(_pool(node, node.input(), "l2", **options), math.sqrt(count))
    mean = _pool(node, L.power(L.absolute(node.input()), p), "average", **options)
    return L.power(L.multiply(mean, count), 1 / p)


@converts("MaxUnpool")
def max_unpooling(node: Node) -> OutputSlot:
    input, shape = node.input(), node.optional(2)
    if shape is None:
        options, window = window_options(node), node.integers("kernel_shape")
        lengths = {len(each) for each in (window, options["strides"], options["padding"])}
        require(len(lengths) == 1, f"kernel_shape and strides must have an entry for each spatial axis of {input.info}")
        extra = np.subtract(window, options["strides"]) - np.sum(options["padding"], axis=1)
        shape = L.shape_of(input) * np.array([1, 1, *options["strides"]]) + np.array([0, 0, *extra])
    zeros = L.broadcast_to(node.add_constant(np.zeros((), input.info.data_type.numpy)), shape)
    zeros, indices, values = (L.reshape(each, -1) for each in (zeros, node.input(1), input))
    return L.reshape(L.scatter_elements(zeros, indices, values), shape)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pooling(node: Node) -> OutputSlot:
    input, operation = node.input(), "max" if node.op_type == "GlobalMaxPool" else "mean"
    return L.reduce(input, operation, range(2, input.info.rank), keep_dims=True)


@converts("GlobalLpPool")
def global_lp_pooling(node: Node) -> OutputSlot:
    input, p = node.input(), node.integer("p")
    powers = L.power(L.absolute(input), p)
    return L.power(L.reduce_sum(powers, range(2, input.info.rank), keep_dims=True), 1 / p)
