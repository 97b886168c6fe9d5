"""Converts pooling and unpooling."""

import math
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.convolution import for_rank, window_options
from netwright.layers.nn.window import as_padding


def _pool(node: Node, input: OutputSlot, algorithm: str, **options: Any) -> OutputSlot:
    pool = for_rank(node, L.pooling1d, L.pooling2d, L.pooling3d)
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
