"""Converts the operators that reshape, transpose, join, split or pad."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.reading.node import Node, converts, given_or
from netwright.layers.checks import axes_of


@converts("Reshape")
def reshape(node: Node) -> OutputSlot:
    shape = node.parameter(1, "shape", input_since=5)
    require(shape is not None, "it lacks the shape")
    if isinstance(shape, OutputSlot) and not shape.info.is_static:
        node.refuse("a shape whose length varies")
    copy_zeros = not node.flag("allowzero") and (isinstance(shape, OutputSlot) or 0 in (shape or ()))
    return L.reshape(node.input(), () if shape is None else shape, copy_zeros=copy_zeros)


@converts("Flatten")
def flatten(node: Node) -> OutputSlot:
    return L.flatten(node.input(), node.integer("axis"))


@converts("Squeeze")
def squeeze(node: Node) -> OutputSlot:
    input = node.input()
    if axes := node.fixed(1, "axes", input_since=13):
        return L.squeeze(input, axes)
    result = L.squeeze(input, [axis for axis, size in enumerate(input.info.shape) if size == 1])
    # A size that varies would go whenever it is 1, unless the file states that it stays.
    declared = node.declared_output()
    if not input.info.is_static and not (declared and declared.rank == result.info.rank):
        raise Refusal("it names no axes, so it needs fixed sizes: give them with `shapes=` or `fix_input_shape`")
    return result


@converts("Unsqueeze")
def unsqueeze(node: Node) -> OutputSlot:
    axes = node.fixed(1, "axes", input_since=13)
    require(axes is not None, "it lacks the axes")
    return L.expand_dims(node.input(), axes or ())


@converts("Transpose")
def transpose(node: Node) -> OutputSlot:
    input = node.input()
    return L.transpose(input, node.integers("perm", range(input.info.rank)[::-1]))


@converts("Concat")
def concat(node: Node) -> OutputSlot:
    return L.concat(node.inputs, node.integer("axis", 1 if node.opset < 4 else None))


@converts("Split")
def split(node: Node) -> Sequence[OutputSlot]:
    sizes = node.parameter(1, "split", input_since=13)
    if isinstance(sizes, OutputSlot) and not sizes.info.is_small:
        node.refuse("a long or varying list of sizes computed while running")
    count = len(sizes) if isinstance(sizes, tuple) and sizes else node.integer("num_outputs", node.output_count)
    require(count == node.output_count, f"it has {node.output_count} outputs for {count} parts")
    parts = L.split(node.input(), given_or(sizes, count), node.integer("axis", 0))
    require(len(parts) == node.output_count, f"it has {node.output_count} outputs for {len(parts)} parts")
    return parts


@converts("Pad")
def pad(node: Node) -> OutputSlot:
    input = node.input()
    rank, named = input.info.rank, node.fixed(3, "axes")
    axes = axes_of(range(rank) if named is None else named, rank)
    mode = node.choice("mode", {name: name for name in ("constant", "reflect", "edge", "wrap")})
    value = _pad_value(node) if mode == "constant" else 0.0
    pads = node.parameter(1, "pads" if node.opset > 1 else "paddings", input_since=11)
    if isinstance(pads, OutputSlot):
        return L.pad(input, _computed_pairs(pads, axes, rank), mode=mode, value=value)
    require(pads is not None and len(pads) == 2 * len(axes), f"pads must have two entries for each of {len(axes)} axes")
    pairs = np.zeros((rank, 2), np.int64)
    pairs[list(axes)] = np.reshape(pads or (), (2, len(axes))).T
    crops = np.minimum(pairs, 0)
    kept = [size + crop for size, crop in zip(input.info.shape, crops.sum(axis=1).tolist(), strict=True)]
    is_mixed = (pairs.min(axis=1) < 0) & (pairs.max(axis=1) > 0)
    overruns = (size < 0 if isinstance(size, int) else mixed for size, mixed in zip(kept, is_mixed, strict=True))
    if mode == "constant" and any(overruns):
        # The crop may reach through the data into the other side's padding.
        return L.pad(L.pad(input, np.maximum(pairs, 0), value=value), crops)
    return L.pad(input, pairs, mode=mode, value=value)


def _pad_value(node: Node) -> float | OutputSlot:
    value = given_or(node.parameter(2, "value", input_since=11), (0,))
    if isinstance(value, OutputSlot):
        return value
    is_inexact = isinstance(value[0], int) and float(value[0]) != value[0]
    return node.input(2) if is_inexact else float(value[0])


def _computed_pairs(pads: OutputSlot, axes: tuple[int, ...], rank: int) -> OutputSlot:
    """Turn computed pads into a (before, after) pair for each axis.

    ONNX lists every `before` and then every `after`, for `axes` only.
    """
    pairs = L.transpose(L.reshape(pads, (2, len(axes))), (1, 0))
    if axes == tuple(range(rank)):
        return pairs
    rows = dict(zip(axes, L.split(pairs, len(axes), 0), strict=True))
    return L.concat([rows.get(axis, np.zeros((1, 2), np.int64)) for axis in range(rank)], 0)
