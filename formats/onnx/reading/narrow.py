"""Reads the constants of 4 and 2 bits. We have no such types, so each is a StandIn that converters look through."""

import math

import attrs
import numpy as np
from onnx import AttributeProto

from netwright.backends.reference.evaluation import constant_value
from netwright.core import Array, DataType, Layer, OutputSlot, require
from netwright.core.limits import check_tensor
from netwright.core.types.bits import unpack_bits
from netwright.formats.onnx.packing import FORMATS
from netwright.layers import PackedFormat, StandInDescriptor
from netwright.layers.quantization.packed import plain_bits


@attrs.frozen(eq=False)
class PackedIntegers:
    """A constant's integers, as DequantizePacked takes them."""

    format: PackedFormat
    shape: tuple[int, ...]
    data: Array

    @property
    def values(self) -> Array:
        """The integers, in a byte each."""
        bits, is_signed = plain_bits(self.format)
        return unpack_bits(self.data, bits, math.prod(self.shape), is_signed).reshape(self.shape)


def is_kept_constant(layer: Layer) -> bool:
    """Whether it is the StandIn of a constant whose type we lack."""
    kept = layer.descriptor
    return isinstance(kept, StandInDescriptor) and (kept.source_format, kept.operator) == (".onnx", "Constant")


def packed_integers(slot: OutputSlot) -> PackedIntegers | None:
    """Return the data of a constant that holds integers of 8 bits or fewer, and None for any other tensor."""
    if slot.info.data_type in (DataType.INT8, DataType.UINT8) and (known := constant_value(slot)) is not None:
        values = known.array
        return PackedIntegers(PackedFormat(values.dtype.name), values.shape, values.reshape(-1).view(np.uint8))
    kept = slot.layer.descriptor
    if not (isinstance(kept, StandInDescriptor) and is_kept_constant(slot.layer) and kept.tensors):
        return None
    proto = AttributeProto.FromString(kept.tensors[0].array.tobytes()).t
    if (format := FORMATS.get(proto.data_type)) is None or proto.data_location == proto.EXTERNAL:
        return None
    shape = tuple(proto.dims)
    require(min(shape, default=0) >= 0, f"the shape {list(shape)} has a negative size")
    check_tensor(shape, 1)
    is_raw = proto.HasField("raw_data")
    data = np.frombuffer(proto.raw_data, np.uint8) if is_raw else np.array(proto.int32_data).astype(np.uint8)
    size = -(-math.prod(shape) // format.block[0])
    require(data.size == size, f"{slot.name!r} has {data.size} bytes of data, but {format}{list(shape)} takes {size}")
    return PackedIntegers(format, shape, data)
