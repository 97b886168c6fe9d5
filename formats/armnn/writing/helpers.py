"""Provides the steps that emitters share: moving, picking and combining the elements of tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright.core import Array, Quantization, TensorInfo
from netwright.formats.armnn.writing.graph import Graph, Tensor, origins_of
from netwright.formats.armnn.writing.support import MOST_AXES, takes

IMAGE_RANK = 4
"""Many of CpuRef's kernels take no more axes."""
_OLD_ARITHMETIC = {"Add": "Addition", "Sub": "Subtraction", "Mul": "Multiplication", "Div": "Division"}


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """Count the elements before an axis, on it and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def transposed(graph: Graph, tensor: Tensor, order: Sequence[int], factors: Sequence[int] | None = None) -> Tensor:
    """Transpose a tensor, taken to have the shape `factors` if given. Beyond five axes the result is flat."""
    sizes, order = list(factors or tensor.shape), list(order)
    shape = [sizes[axis] for axis in order]
    if order == sorted(order) and len(sizes) <= MOST_AXES:
        return graph.reshaped(tensor, shape)
    if len(sizes) <= MOST_AXES:
        tensor = graph.reshaped(tensor, sizes)
        return graph.add("Transpose", [tensor], tensor.info.with_shape(shape), dimMappings=order)
    present = list(range(len(sizes)))
    for place, axis in enumerate(order):
        found = present.index(axis)
        before, passed, after = (math.prod(sizes[a] for a in part) for part in np.split(present, [place, found]))
        if passed > 1 and sizes[axis] > 1:
            tensor = transposed(graph, tensor, (0, 2, 1, 3), (before, passed, sizes[axis], after // sizes[axis]))
        present.insert(place, present.pop(found))
    return graph.reshaped(tensor, [math.prod(sizes)])


def gathered(graph: Graph, tensor: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Gather along an axis. 20.08 does so along the first only, and so gets transposes around that."""
    shape = (*tensor.shape[:axis], *indices.shape, *tensor.shape[axis + 1 :])
    if axis == 0 or not graph.is_old:
        return graph.add("Gather", [tensor, indices], tensor.info.with_shape(shape), axis=axis)
    rows = transposed(graph, tensor, (1, 0, 2), around(tensor.shape, axis))
    picked = gathered(graph, rows, 0, graph.reshaped(indices, [math.prod(indices.shape)]))
    return graph.reshaped(transposed(graph, picked, (1, 0, 2)), shape)


def taken(graph: Graph, tensor: Tensor, positions: Sequence[Array]) -> Tensor:
    """Gather the elements at these constant positions of each axis."""
    for axis, wanted in enumerate(positions):
        if not np.array_equal(wanted, np.arange(tensor.shape[axis])):
            tensor = gathered(graph, tensor, axis, graph.constant(wanted.astype(np.int32)))
    return tensor


def sliced(graph: Graph, tensor: Tensor, ranges: Sequence[range]) -> Tensor:
    """Take a range of each axis, with a Slice or a StridedSlice if the release can, and otherwise with Gathers."""
    info = tensor.info.with_shape(map(len, ranges))
    if list(ranges) == list(map(range, tensor.shape)):
        return tensor
    kind = "Slice" if all(each.step == 1 for each in ranges) else "StridedSlice"
    if len(ranges) > IMAGE_RANK or not takes(graph.release, kind, info.data_type):
        return taken(graph, tensor, [np.array(each) for each in ranges])
    begin = [each.start for each in ranges]
    if kind == "Slice":
        return graph.add(kind, [tensor], info, begin=begin, size=info.shape)
    strides = [each.step if len(each) > 1 else 1 for each in ranges]
    ends = [each[-1] + (1 if stride > 0 else -1) for each, stride in zip(ranges, strides, strict=True)]
    open_ends = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    return graph.add(kind, [tensor], info, begin=begin, end=ends, stride=strides, endMask=open_ends)


def stacked(graph: Graph, tensors: Sequence[Tensor], axis: int, info: TensorInfo) -> Tensor:
    """Join tensors along a new axis."""
    if axis == 0 and info.data_type.numpy.itemsize < 4:  # CpuRef's Stack would copy four bytes for each element
        rows = [graph.reshaped(each, (1, *each.shape)) for each in tensors]
        return graph.add("Concat", rows, info, **origins_of([(n, *[0] * (info.rank - 1)) for n in range(len(rows))]))
    tensors = [each if each.node.infos[0].shape == each.shape else graph.copied(each) for each in tensors]
    return graph.add("Stack", tensors, info, axis=axis, numInputs=len(tensors), inputShape=tensors[0].shape)


def relabelled(graph: Graph, tensor: Tensor, quantization: Quantization | None) -> Tensor:
    """Give the same stored integers another quantization. A Slice copies them, and unlike Reshape keeps its type."""
    if quantization == tensor.info.quantization:
        return tensor
    if data := tensor.data:
        return graph.constant(data.array, quantization)
    row = tensor if len(tensor.shape) <= IMAGE_RANK else graph.reshaped(tensor, [math.prod(tensor.shape)])
    info = row.info.with_type(row.info.data_type, quantization)
    return graph.reshaped(graph.add("Slice", [row], info, begin=[0] * info.rank, size=row.shape), tensor.shape)


def of_equal_rank(graph: Graph, *tensors: Tensor) -> list[Tensor]:
    """Put axes of size 1 in front until the tensors have one rank, as Arm NN's broadcasting needs."""
    rank = max(len(each.shape) for each in tensors)
    return [graph.reshaped(each, (1,) * (rank - len(each.shape)) + each.shape) for each in tensors]


def combined(graph: Graph, operation: str, left: Tensor, right: Any, info: TensorInfo | None = None) -> Tensor:
    """Add one BinaryOperation. `right` may be numbers, and the result is like `left` unless `info` is given."""
    if not isinstance(right, Tensor):
        right = graph.constant(np.asarray(right, left.info.data_type.numpy))
    operands, info = of_equal_rank(graph, left, right), info or left.info
    if graph.is_old:
        return graph.add(_OLD_ARITHMETIC.get(operation, operation), operands, info)
    return graph.add("ElementwiseBinary", operands, info, operation=operation)
