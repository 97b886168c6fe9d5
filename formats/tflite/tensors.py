"""Converts the types and the data of a TFLite file's tensors to ours."""

import math

import numpy as np

from netwright.core import Array, ConstTensor, DataType, Quantization, TensorInfo, require
from netwright.core.limits import check_tensor, reserve
from netwright.core.types.storage import read_only
from netwright.formats.tflite.packing import BITS, HELD_AS, packed_size, unpacked
from netwright.formats.tflite.schema import Sparsity, Tensor

_DATA_TYPES = {member.name: member for member in DataType} | HELD_AS
# Converters leave scales on floats and on shapes too, where kernels ignore them. A bias gets its own.
_QUANTIZED = (DataType.INT8, DataType.UINT8, DataType.INT16)


def unsupported_feature(tensor: Tensor) -> str | None:
    """Name what keeps a `TensorInfo` from describing the tensor, if anything does."""
    if tensor.type not in _DATA_TYPES:
        return f"tensors of type {tensor.type}"
    if tensor.has_custom_quantization:
        return "blockwise or custom quantization"
    if _DATA_TYPES[tensor.type] in _QUANTIZED and tensor.scales.any():
        (low, high), points = _DATA_TYPES[tensor.type].integer_range, tensor.zero_points.astype(np.int64)
        if not np.all(np.isfinite(tensor.scales) & (tensor.scales >= 0)):
            return "a scale that is negative or not finite"
        if np.any((points < low) | (points > high)):
            return f"a zero point outside the range of {tensor.type}"
    return None


def quantization_of(tensor: Tensor) -> Quantization | None:
    """Return the stated scales and zero points, whatever the tensor's type."""
    if not tensor.scales.any():
        return None
    points = tensor.zero_points if tensor.zero_points.size else 0
    if tensor.scales.size == 1:
        return Quantization(tensor.scales, np.ravel(points)[:1])
    # A channel of zeros may have a scale of zero, and any other serves it as well.
    scales = np.where(tensor.scales == 0, np.finfo(np.float32).tiny, tensor.scales)
    return Quantization(scales, points, tensor.quantized_axis if len(tensor.shape) > 1 else 0)


def info_of(tensor: Tensor) -> TensorInfo:
    """Return the tensor's type at its stored shape. It is undeclared if we lack that type."""
    if unsupported_feature(tensor):
        return TensorInfo.undeclared()
    data_type = _DATA_TYPES[tensor.type]
    return TensorInfo(tensor.shape, data_type, quantization_of(tensor) if data_type in _QUANTIZED else None)


def given_info_of(tensor: Tensor) -> TensorInfo:
    """Return the type of a tensor that no layer makes. A narrow type is undeclared, since its maker would pack it."""
    return TensorInfo.undeclared() if tensor.type in BITS else info_of(tensor)


def varying_info_of(tensor: Tensor) -> TensorInfo:
    """Return the tensor's type as far as the file alone tells it, with the sizes that may change unknown."""
    info = given_info_of(tensor)
    if not info.is_declared or not tensor.has_rank:
        return TensorInfo.undeclared()
    return info.with_shape(None if size < 0 else size for size in tensor.signature)


def zeros(info: TensorInfo) -> ConstTensor:
    """Make a tensor of real zeros, as a variable holds before the first run."""
    reserve(info.nbytes, "the first value of a variable")
    points = info.quantization.arrays(info.rank)[1] if info.quantization else 0
    values = np.full(info.static_shape, points, info.data_type.numpy)
    return ConstTensor(read_only(values), info.quantization)


def constant_of(tensor: Tensor) -> ConstTensor:
    """Read the tensor's data, unpacked and dense. For a type that we lack, the result is its bytes."""
    if unsupported_feature(tensor):
        return ConstTensor(tensor.data)
    info = info_of(tensor)
    check_tensor(tensor.shape, info.data_type.numpy.itemsize)
    if tensor.sparsity:
        reserve(info.nbytes, "a sparse tensor made dense")
    positions = _positions(tensor.sparsity, tensor.shape, 2 * tensor.data.size) if tensor.sparsity else None
    count = math.prod(tensor.shape) if positions is None else positions.size
    needed = packed_size(tensor.type, count) if tensor.type in BITS else count * info.data_type.numpy.itemsize
    require(tensor.data.size >= needed, f"the tensor {tensor.name!r} needs {needed} bytes, but has {tensor.data.size}")
    if tensor.type in BITS:
        values = unpacked(tensor.data, tensor.type, count)
    else:
        values = np.require(tensor.data[:needed].view(info.data_type.numpy), requirements="A")
    if positions is not None:
        stored, values = values, np.zeros(math.prod(tensor.shape), values.dtype)
        values[positions] = stored
    return ConstTensor(read_only(values.reshape(tensor.shape)), info.quantization)


def _positions(sparsity: Sparsity, shape: tuple[int, ...], most_values: int) -> Array:
    """Compute where in the flat, dense tensor each stored value of a sparse one belongs."""
    rows = np.zeros((1, 0), np.int64)
    require(len(sparsity.levels) <= 2 * len(shape), "a sparse tensor has more levels than its axes allow")
    # Each row that a dense level makes ends as a stored value or as a segment of a later level.
    most_rows = max([most_values, *(level[0].size for level in sparsity.levels if not isinstance(level, int))])
    for level in sparsity.levels:
        if isinstance(level, int):
            require(len(rows) * level <= most_rows, "a sparse tensor declares more values than it stores")
            counts, indices = np.full(len(rows), level), np.arange(len(rows) * level) % level
        else:
            counts, indices = np.diff(level[0].astype(np.int64)), level[1]
            require(np.abs(counts).sum() == indices.size, "the segments of a sparse tensor do not fit its indices")
        rows = np.column_stack([np.repeat(rows, counts, axis=0), indices])
    columns = dict(zip(sparsity.traversal_order, rows.T, strict=True))
    levels = dict(zip(sparsity.traversal_order, sparsity.levels, strict=True))
    for block, axis in enumerate(sparsity.block_map, len(shape)):
        require(isinstance(levels[block], int), "a block of a sparse tensor must be dense")
        columns[axis] = columns[axis] * levels[block] + columns[block]
    return np.asarray(np.ravel_multi_index([columns[axis] for axis in range(len(shape))], shape))
