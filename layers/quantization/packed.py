"""Declares DequantizePacked, which decodes weights in the block formats of GGUF."""

import math
from enum import auto

from netwright.core import (
    BaseDescriptor,
    Choice,
    DataType,
    Family,
    Operand,
    OutputSlot,
    TensorInfo,
    layer_type,
    require,
)
from netwright.layers.builders import Ints, apply, as_ints, builder
from netwright.layers.checks import require_shape

__all__ = ["DequantizePackedDescriptor", "PackedFormat", "dequantize_packed"]


class PackedFormat(Choice):
    """How a block of bytes holds a run of values and their scales. The members are GGUF's types of the same names.

    The first number is the bits of a value. A block has 32 values, but 256 in the K formats, IQ4_XS and TQ2_0, 128 in
    Q1_0, and 64 in Q2_0.
    """

    Q1_0 = auto()
    Q2_0 = auto()
    Q4_0 = auto()
    Q4_1 = auto()
    Q5_0 = auto()
    Q5_1 = auto()
    Q8_0 = auto()
    Q8_1 = auto()
    Q2_K = auto()
    Q3_K = auto()
    Q4_K = auto()
    Q5_K = auto()
    Q6_K = auto()
    Q8_K = auto()
    IQ4_NL = auto()
    IQ4_XS = auto()
    TQ2_0 = auto()
    MXFP4 = auto()

    @property
    def block(self) -> tuple[int, int]:
        """The number of values in a block, and of bytes."""
        return _BLOCKS[self]


_BLOCKS = {
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
}


@layer_type("DequantizePacked")
class DequantizePackedDescriptor(BaseDescriptor):
    """A vector of bytes, decoded block by block in float32 into a tensor of `shape`."""

    family = Family.CONVERSION
    format: PackedFormat
    shape: tuple[int, ...]
    data_type: DataType = DataType.FLOAT32

    def infer(self, input: TensorInfo) -> TensorInfo:
        values, size = self.format.block
        require(
            input.data_type is DataType.UINT8 and not input.quantization,
            f"the input is {input}, but must be plain uint8",
        )
        require(self.data_type.is_float, f"the result must be floating-point, not {self.data_type}")
        output = TensorInfo(self.shape, self.data_type)
        require(
            self.shape and self.shape[-1] % values == 0, f"the last size of {output} must be a multiple of {values}"
        )
        require_shape("input", input, (math.prod(self.shape) // values * size,), f"{size} bytes for {values} values")
        return output


@builder
def dequantize_packed(
    input: Operand,
    format: PackedFormat | str,
    shape: Ints,
    data_type: DataType | str = DataType.FLOAT32,
    *,
    name: str | None = None,
) -> OutputSlot:
    """Decode the bytes of a tensor in one of GGUF's block formats.

    Args:
        input: A slot with a vector of plain uint8: the blocks, one after another.
        format: A `PackedFormat`, such as "q4_0".
        shape: The result's shape. Its last size must be a multiple of the number of values in a block.
        data_type: The result's floating-point type.
    """
    descriptor = DequantizePackedDescriptor(
        format=PackedFormat(format), shape=as_ints("shape", shape), data_type=DataType.of(data_type)
    )
    return apply(descriptor, input, name=name)
