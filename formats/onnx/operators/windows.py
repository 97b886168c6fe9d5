"""Convolution and pooling. One spatial axis is treated as an image of height 1."""

import math
from collections.abc import Callable
from typing import Any

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.registry import converts

_AUTO_PADDING = {"NOTSET": None, "": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def window_options(node: Node, added_axes: int = 0) -> dict[str, Any]:
    """A window builder's strides, dilations, padding and layout, with `added_axes` leading axes of size 1."""
    count = node.input().info.rank - 2
    pads = node.integers("pads", ()) or (0,) * 2 * count
    require(len(pads) == 2 * count, f"pads must have {2 * count} entries for the input {node.input().info}")
    pairs = [(0, 0)] * added_axes + list(zip(pads[:count], pads[count:], strict=True))
    steps = {name: (1,) * added_axes + (node.integers(name, ()) or (1,) * count) for name in ("strides", "dilations")}
    return {**steps, "padding": node.choice("auto_pad", _AUTO_PADDING, "NOTSET") or pairs, "layout": "NCHW"}


def _on_image(node: Node, build: Callable[[OutputSlot, dict[str, Any]], OutputSlot]) -> OutputSlot:
    input = node.input()
    require(input.info.rank > 2, f"the input is {input.info}, but needs a batch, channels and spatial axes")
    if input.info.rank > 4:
        node.refuse(f"{input.info.rank - 2} spatial axes")
    if input.info.rank == 4:
        return build(input, window_options(node))
    return L.squeeze(build(L.expand_dims(input, 2), window_options(node, added_axes=1)), 2)


@converts("Conv")
def convolution(node: Node) -> OutputSlot:
    weights, bias, groups = node.input(1), node.optional(2), node.integer("group")
    if not weights.info.is_static:
        node.refuse("weights whose shape varies")
    kernel = weights.info.static_shape[2:]
    require(node.integers("kernel_shape", kernel) == kernel, f"kernel_shape differs from the weights, {weights.info}")
    if len(kernel) == 1:
        array = weights.constant
        weights = L.expand_dims(weights, 2) if array is None else node.add_constant(array[:, :, None])

    def build(input: OutputSlot, options: dict[str, Any]) -> OutputSlot:
        one_each = weights.info.shape[1:2] == (1,) and input.info.shape[1] == groups
        if groups > 1 and one_each and weights.const_tensor:
            return L.depthwise_convolution2d(input, node.transposed(weights, (1, 2, 3, 0)), bias, **options)
        return L.convolution2d(input, weights, bias, groups=groups, **options)

    return _on_image(node, build)


def _pool(node: Node, input: OutputSlot, algorithm: str, options: dict[str, Any], count_padding: bool) -> OutputSlot:
    window = (1,) * (4 - node.input().info.rank) + node.integers("kernel_shape")
    ceil_mode = node.flag("ceil_mode")
    return L.pooling2d(input, algorithm, window, ceil_mode=ceil_mode, count_padding=count_padding, **options)


@converts("MaxPool", "AveragePool")
def pooling(node: Node) -> OutputSlot:
    algorithm = "max" if node.op_type == "MaxPool" else "average"
    return _on_image(
        node, lambda input, options: _pool(node, input, algorithm, options, node.flag("count_include_pad"))
    )


@converts("LpPool")
def lp_pooling(node: Node) -> OutputSlot:
    p, count = node.integer("p"), math.prod(node.integers("kernel_shape"))
    if node.flag("ceil_mode"):
        node.refuse("ceil_mode")

    def build(input: OutputSlot, options: dict[str, Any]) -> OutputSlot:
        if p == 2:
            return L.multiply(_pool(node, input, "l2", options, count_padding=True), math.sqrt(count))
        mean = _pool(node, L.power(L.absolute(input), p), "average", options, count_padding=True)
        return L.power(L.multiply(mean, count), 1 / p)

    return _on_image(node, build)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pooling(node: Node) -> OutputSlot:
    input, operation = node.input(), "max" if node.op_type == "GlobalMaxPool" else "mean"
    return L.reduce(input, operation, range(2, input.info.rank), keep_dims=True)


@converts("GlobalLpPool")
def global_lp_pooling(node: Node) -> OutputSlot:
    input, p = node.input(), node.integer("p")
    powers = L.power(L.absolute(input), p)
    return L.power(L.reduce_sum(powers, range(2, input.info.rank), keep_dims=True), 1 / p)
