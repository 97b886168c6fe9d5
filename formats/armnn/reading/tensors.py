"""Converts the tensor types and the constant data of an `.armnn` file to ours."""

import math

import attrs
import numpy as np

from netwright.core import Array, ConstTensor, DataType, Quantization, Requantization, Rounding, TensorInfo, require
from netwright.core.limits import check_rank
from netwright.formats.armnn.reading.decoding import Record

_DATA_TYPES = {
    "Float16": DataType.FLOAT16,
    "Float32": DataType.FLOAT32,
    "Signed32": DataType.INT32,
    "Signed64": DataType.INT64,
    "Boolean": DataType.BOOL,
    "QAsymmU8": DataType.UINT8,
    "QuantisedAsymm8": DataType.UINT8,
    "QAsymmS8": DataType.INT8,
    "QSymmS8": DataType.INT8,
    "QSymmS16": DataType.INT16,
    "QuantisedSymm16": DataType.INT16,
}
_UNKNOWN_RANK, _SCALAR = 0, 2


def data_type_of(info: Record) -> DataType:
    """Return our data type for a TensorInfo table."""
    return _DATA_TYPES[info.dataType]


def shape_of(info: Record) -> tuple[int | None, ...] | None:
    """Return the stated shape. None stands for a size, or a whole shape, that the file leaves open."""
    if info.dimensionality in (_UNKNOWN_RANK, _SCALAR):
        return () if info.dimensionality == _SCALAR else None
    check_rank(info.dimensions.size)
    sizes = info.dimensions.tolist()
    stated = info.dimensionSpecificity.tolist() or [True] * len(sizes)
    require(len(stated) == len(sizes), f"a tensor has {len(sizes)} dimensions, but {len(stated)} specificity flags")
    return tuple(size if is_stated else None for size, is_stated in zip(sizes, stated, strict=True))


def is_fixed(info: Record) -> bool:
    """Whether the file states the rank and every size."""
    shape = shape_of(info)
    return shape is not None and None not in shape


def quantization_of(info: Record, is_bias: bool = False) -> Quantization | None:
    """Return the stated quantization, if it counts.

    Every tensor stores a scale. It counts for the 8- and 16-bit integers and for a bias, unless it is 0.
    """
    data_type = data_type_of(info)
    if not data_type.is_integer or (data_type.numpy.itemsize > 2 and not is_bias):
        return None
    if len(scales := info.quantizationScales):
        # A bias may carry the axis of its weights.
        axis = 0 if len(info.dimensions) == 1 else info.quantizationDim
        return Quantization(scales, axis=axis if len(scales) > 1 else None)
    return Quantization(info.quantizationScale, info.quantizationOffset) if info.quantizationScale else None


def requantization_to(info: Record) -> Requantization | None:
    """Return the `requantize` that makes a layer's result have this type, if it is quantized."""
    quantization = quantization_of(info)
    return Requantization(quantization, data_type_of(info), Rounding.HALF_AWAY) if quantization else None


def info_of(info: Record, is_bias: bool = False) -> TensorInfo:
    """Return our form of a TensorInfo table. It is undeclared if the rank is open."""
    if (shape := shape_of(info)) is None:
        return TensorInfo.undeclared()
    return TensorInfo(shape, data_type_of(info), quantization_of(info, is_bias))


@attrs.frozen
class StoredTensor:
    """Constant data whose scales may not fit its shape yet, as with old depthwise weights."""

    array: Array
    quantization: Quantization | None

    @classmethod
    def of(cls, tensor: Record, is_bias: bool = False, slot: Record | None = None) -> "StoredTensor":
        """Read a ConstTensor table.

        Consumers see the info of the `slot` that carries the tensor, unless that leaves the shape open.
        """
        info = slot if slot and is_fixed(slot) else tensor.info
        bits, dtype = tensor.data.data, data_type_of(info).numpy
        check_rank(info.dimensions.size)
        shape = () if info.dimensionality == _SCALAR else info.dimensions.tolist()
        require(
            (bits.size, bits.itemsize) == (math.prod(shape), dtype.itemsize),
            f"a constant of {dtype}{list(shape)} holds {bits.size} elements of {bits.itemsize} bytes",
        )
        array = bits != 0 if dtype.kind == "b" else np.require(bits.view(dtype.newbyteorder("<")), requirements="A")
        return cls(array.reshape(shape), quantization_of(info, is_bias))

    def tensor(self) -> ConstTensor:
        """Return the data as a constant, whose scales must fit its shape by now."""
        return ConstTensor(self.array, self.quantization)

    def transposed(self, permutation: tuple[int, ...]) -> "StoredTensor":
        """Reorder the axes, and move the axis of the scales with them."""
        require(self.array.ndim == len(permutation), f"the weights must have {len(permutation)} axes")
        quantization = self.quantization
        if quantization and quantization.axis is not None:
            quantization = attrs.evolve(quantization, axis=permutation.index(quantization.axis))
        return StoredTensor(np.ascontiguousarray(self.array.transpose(permutation)), quantization)
