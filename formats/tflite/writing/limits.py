"""Names the groups of data types that LiteRT's kernels take, and the most axes that its default delegate does."""

from netwright.core import DataType

FLOAT = (DataType.FLOAT32,)
INDICES = (DataType.INT32, DataType.INT64)
BYTES = (DataType.INT8, DataType.UINT8)
SIGNED = (DataType.INT8, DataType.INT16)
NARROW = (DataType.INT8, DataType.UINT8, DataType.INT16)
"""The types that may be quantized."""
MOVABLE = (*FLOAT, *INDICES, *NARROW)
"""What nearly every kernel that only moves data takes."""
UP_TO_32_BITS = (*NARROW, DataType.UINT16, DataType.INT32, DataType.UINT32)
XNNPACK_RANK = 6
"""LiteRT's default delegate accepts some operators of more axes, and then fails to load the file."""
