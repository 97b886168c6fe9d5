"""Packs and unpacks integers of 4 and 2 bits. A file packs them, lowest bits first; a network has a byte for each."""

from netwright.core import Array, DataType
from netwright.core.types.bits import pack_bits, unpack_bits

BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
HELD_AS = {"INT4": DataType.INT8, "UINT4": DataType.UINT8, "INT2": DataType.INT8}

PACKING = "tflite.packing"
"""The key in the metadata of a layer whose result the file packs.

Its value has the schema's "type", and the version of each of the "readers": the operators that took it so.
A Dequantize of such a constant has its "quantization" too, and hands that to the floats that it may be folded into.
A DequantizePacked layer has the key for the tensor that it reads, with that tensor's "name".
"""

MOVERS = ("GATHER", "RESHAPE", "SLICE", "TRANSPOSE")
"""The operators that hand the packed values of their first input on."""


def packed_size(type: str, count: int) -> int:
    """Return the bytes that `count` packed values take."""
    return -(-count * BITS[type] // 8)


def unpacked(data: Array, type: str, count: int) -> Array:
    """Unpack `count` values to a flat array with a byte for each."""
    return unpack_bits(data, BITS[type], count, HELD_AS[type] is DataType.INT8)


def packed(values: Array, type: str) -> Array:
    """Pack values that `fits` has accepted into bytes."""
    return pack_bits(values.reshape(-1), BITS[type])


def fits(values: Array, type: str) -> bool:
    """Whether the values have the data type that holds this narrow type, and lie in its range."""
    low = 0 if HELD_AS[type] is DataType.UINT8 else -(2 ** (BITS[type] - 1))
    is_held = values.dtype == HELD_AS[type].numpy
    return is_held and low <= values.min(initial=0) and bool(values.max(initial=0) < low + 2 ** BITS[type])
