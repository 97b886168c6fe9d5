"""Refusing what LiteRT's kernels do not take."""

from netwright.core import Array, DataType, OutputSlot
from netwright.formats.common.conversion import Refusal

FLOAT = (DataType.FLOAT32,)
INDICES = (DataType.INT32, DataType.INT64)
BYTES = (DataType.INT8, DataType.UINT8)
SIGNED = (DataType.INT8, DataType.INT16)
NARROW = (DataType.INT8, DataType.UINT8, DataType.INT16)
"""The types that may be quantized."""
MOVABLE = (*FLOAT, *INDICES, *NARROW)
"""What nearly every kernel that only moves data takes."""
XNNPACK_RANK = 6
"""LiteRT's default delegate accepts some operators of more axes, and then fails to load the file."""


def refuse_unless(condition: object, cause: str) -> None:
    if not condition:
        raise Refusal(cause)


def check_type(slot: OutputSlot, *plain: DataType, quantized: tuple[DataType, ...] | None = None) -> None:
    """A quantized tensor has one scale and a type of `quantized`. If that is None, any of `plain` will do."""
    info = slot.info
    if info.quantization is None:
        refuse_unless(info.data_type in plain, f"LiteRT's kernel does not take {info.data_type}; cast the tensor")
        return
    allowed = plain if quantized is None else quantized
    refuse_unless(
        info.data_type in allowed and info.data_type in NARROW,
        f"LiteRT's kernel does not take quantized {info.data_type}; dequantize the tensor",
    )
    refuse_unless(info.quantization.axis is None, "LiteRT's kernel takes one scale for the tensor; requantize it")
    refuse_unless(
        info.data_type is not DataType.INT16 or not info.quantization.zero_point,
        "LiteRT's int16 kernels take no zero point; requantize the tensor",
    )


def check_rank(slot: OutputSlot, highest: int, lowest: int = 0) -> None:
    refuse_unless(
        lowest <= slot.info.rank <= highest,
        f"LiteRT's kernel takes {lowest} to {highest} axes, not {slot.info.rank}; reshape the tensor",
    )


def check_filled(slot: OutputSlot) -> None:
    refuse_unless(0 not in slot.info.shape, "LiteRT's kernel takes no empty tensor")


def constant_of(slot: OutputSlot, meaning: str) -> Array:
    if slot.constant is None:
        raise Refusal(f"{meaning} must be constant")
    return slot.constant


def fixed_size(slot: OutputSlot, axis: int) -> int:
    if not isinstance(size := slot.info.shape[axis], int):
        raise Refusal(f"axis {axis} of {slot.name!r} must have a fixed size; fix the sizes of the network's inputs")
    return size
