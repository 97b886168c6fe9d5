"""Declares DequantizePacked, which decodes weights that are quantized in blocks and packed into bytes."""

import math
from enum import auto

import numpy as np
from numpy.typing import ArrayLike

from netwright.core import (
    Array,
    BaseDescriptor,
    Choice,
    DataType,
    Family,
    INetwork,
    Operand,
    OutputSlot,
    TensorInfo,
    layer_type,
    require,
)
from netwright.core.types.bits import pack_bits
from netwright.core.types.storage import read_only
from netwright.layers.builders import Ints, apply, as_ints, builder
from netwright.layers.checks import require_float, require_shape

__all__ = ["DequantizePackedDescriptor", "PackedFormat", "dequantize_packed", "packed_weights"]


class PackedFormat(Choice):
    """How bytes hold the values of a tensor. The first number in a member's name is the bits of a value.

    INT2 to UINT8 are plain integers, lowest bits first and without gaps between rows. Their scales are a tensor apart.

    The others are GGUF's types of the same names, in which a block of bytes holds a run of values and their scales.
    A block has 32 values, but 256 in the K formats, IQ4_XS and TQ2_0, 128 in Q1_0, and 64 in Q2_0.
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
    INT2 = auto()
    UINT2 = auto()
    INT4 = auto()
    UINT4 = auto()
    INT8 = auto()
    UINT8 = auto()

    @property
    def is_plain(self) -> bool:
        """Whether the bytes hold only integers, and no scales."""
        return self not in _BLOCKS

    @property
    def block(self) -> tuple[int, int]:
        """The number of values in a block, and of bytes. For plain integers, that is one byte."""
        return (8 // int(self[-1]), 1) if self.is_plain else _BLOCKS[self]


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


def plain_format(bits: int, is_signed: bool) -> PackedFormat:
    """Return the format of plain integers of so many bits."""
    require(bits in (2, 4, 8), f"packed integers have 2, 4 or 8 bits, not {bits!r}")
    return PackedFormat(f"int{bits}" if is_signed else f"uint{bits}")


def plain_bits(format: PackedFormat) -> tuple[int, bool]:
    """Return the bits of a plain format's integers, and whether they are signed."""
    return 8 // format.block[0], format.startswith("int")


@layer_type("DequantizePacked")
class DequantizePackedDescriptor(BaseDescriptor):
    """A vector of bytes, decoded block by block in float32 into a tensor of `shape`.

    A plain integer stands for `(integer - zero_point) * scale`, with the scale and the zero point of its block.
    """

    family = Family.CONVERSION
    format: PackedFormat
    shape: tuple[int, ...]
    data_type: DataType = DataType.FLOAT32
    block_shape: tuple[int, ...] = ()
    """For plain integers, a block's size along each axis. The last block along an axis may be short."""

    def infer(
        self, input: TensorInfo, scales: TensorInfo | None = None, zero_points: TensorInfo | None = None
    ) -> TensorInfo:
        values, size = self.format.block
        require(
            input.data_type is DataType.UINT8 and not input.quantization,
            f"the input is {input}, but must be plain uint8",
        )
        require(self.data_type.is_float, f"the result must be floating-point, not {self.data_type}")
        output = TensorInfo(self.shape, self.data_type)
        if self.format.is_plain:
            self._check_scales(scales, zero_points)
        else:
            require(
                not (scales or zero_points or self.block_shape),
                f"the blocks of {self.format} hold their scales; leave out `scales`, `zero_points` and `block_shape`",
            )
            is_whole = self.shape and self.shape[-1] % values == 0
            require(is_whole, f"the last size of {output} must be a multiple of {values}")
        blocks = -(-math.prod(self.shape) // values)
        require_shape("input", input, (blocks * size,), f"{size} bytes for {values} values")
        return output

    def _check_scales(self, scales: TensorInfo | None, zero_points: TensorInfo | None) -> None:
        require(
            len(self.block_shape) == len(self.shape) and min(self.block_shape, default=1) > 0,
            f"`block_shape` is {self.block_shape}, but must have a positive size for each axis of {self.shape}",
        )
        require(scales, f"{self.format} needs `scales`")
        assert scales
        blocks = block_counts(self.shape, self.block_shape)
        require_float("scales", scales)
        require_shape("scales", scales, blocks, "one for each block")
        if zero_points:
            require(
                zero_points.data_type is not DataType.BOOL and not zero_points.quantization,
                f"the zero points are {zero_points}, but must be plain integers or floats",
            )
            if zero_points.rank:
                require_shape("zero_points", zero_points, blocks, "one for each block, or a scalar")


def block_counts(shape: tuple[int, ...], block_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return how many blocks there are along each axis, which is the shape of the scales."""
    return tuple(-(-size // block) for size, block in zip(shape, block_shape, strict=True))


@builder
def dequantize_packed(
    input: Operand,
    format: PackedFormat | str,
    shape: Ints,
    data_type: DataType | str = DataType.FLOAT32,
    *,
    scales: Operand | None = None,
    zero_points: Operand | None = None,
    block_shape: Ints = (),
    name: str | None = None,
) -> OutputSlot:
    """Decode the bytes of a tensor that is quantized in blocks. To start from integers, use `packed_weights`.

    Args:
        input: A slot with a vector of plain uint8: GGUF's blocks one after another, or packed integers.
        format: A `PackedFormat`, such as "q4_0" or "int4".
        shape: The result's shape. In GGUF's formats, its last size must be a multiple of the values in a block.
        data_type: The result's floating-point type.
        scales: For plain integers, a float for each block, in a tensor of the result's rank.
        zero_points: An integer or a float for each block, or a scalar. By default, 0.
        block_shape: For plain integers, a block's size along each axis.
    """
    descriptor = DequantizePackedDescriptor(
        format=PackedFormat(format),
        shape=as_ints("shape", shape),
        data_type=DataType.of(data_type),
        block_shape=as_ints("block_shape", block_shape),
    )
    return apply(descriptor, input, scales, zero_points, name=name)


def packed_weights(
    network: INetwork,
    integers: ArrayLike,
    scales: ArrayLike,
    zero_points: ArrayLike | None = None,
    *,
    bits: int = 8,
    block_shape: Ints | None = None,
    data_type: DataType | str = DataType.FLOAT32,
    name: str | None = None,
) -> OutputSlot:
    """Add weights that stand for `(integers - zero_points) * scales`, and that stay packed.

    It adds constants and a DequantizePacked layer, whose floats it returns.

    Args:
        network: The network that gets them.
        integers: An array of the weights' shape. They are stored with a sign unless its type is unsigned.
        scales: One for each block, such as [outputs, blocks]. Missing axes are the last ones, so a vector has a scale
            for each row. float16 scales stay float16.
        zero_points: Integers or floats with the shape of `scales`, or one number. By default, 0.
        bits: 2, 4 or 8. Every integer must fit.
        block_shape: A block's size along each axis, such as (1, 32). Only a short last block makes it necessary.
        data_type: The result's floating-point type.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((1, 4)))
        >>> weights = L.packed_weights(network, [[1, 2, 3, -8]], scales=[[0.5, 2]], bits=4)
        >>> _ = network.add_output("y", L.fully_connected(x, weights))
        >>> nw.compile(network, ["CpuRef"]).run({"x": np.ones((1, 4), np.float32)})["y"].tolist()
        [[-8.5]]
    """
    require(isinstance(network, INetwork), f"`network` must be an INetwork, not {network!r:.80}")
    values, factors = np.asarray(integers), np.asarray(scales)
    require(values.dtype.kind in "iu", f"`integers` must hold integers, not {values.dtype}; round and cast them")
    format = plain_format(bits, is_signed := values.dtype.kind == "i")
    low = -(2 ** (bits - 1)) * is_signed
    require(
        low <= values.min(initial=0) and values.max(initial=0) < low + 2**bits,
        f"{format} holds {low} to {low + 2**bits - 1}, but `integers` go beyond that; clip them, or use more bits",
    )
    require(factors.ndim <= values.ndim, f"`scales` has the shape {factors.shape}, with more axes than {values.shape}")

    def by_block(array: Array) -> Array:
        return array.reshape(array.shape + (1,) * (values.ndim - array.ndim))

    is_half = factors.dtype in (DataType.FLOAT16.numpy, DataType.BFLOAT16.numpy)
    factors = by_block(factors if is_half else factors.astype(np.float32))
    points = None if zero_points is None else _narrowed(np.asarray(zero_points), is_signed)
    with network.transaction():
        return dequantize_packed(
            network.add_constant(read_only(pack_bits(values.reshape(-1), bits))),
            format,
            values.shape,
            data_type,
            scales=network.add_constant(factors),
            zero_points=None if points is None else network.add_constant(by_block(points) if points.ndim else points),
            block_shape=_even_blocks(values.shape, factors.shape) if block_shape is None else block_shape,
            name=name,
        )


def _narrowed(zero_points: Array, is_signed: bool) -> Array:
    """Hold zero points in a byte each, or as floats if they do not fit."""
    if zero_points.dtype.kind in "iu":
        narrow = zero_points.astype(np.int8 if is_signed else np.uint8)
        return narrow if np.array_equal(narrow, zero_points) else zero_points.astype(np.float32)
    return zero_points.astype(np.float32) if zero_points.dtype == np.float64 else zero_points


def _even_blocks(shape: tuple[int, ...], counts: tuple[int, ...]) -> tuple[int, ...]:
    pairs = list(zip(shape, counts, strict=True))
    require(
        all(size % max(count, 1) == 0 for size, count in pairs),
        f"{counts} scales do not divide the shape {shape} into equal blocks; give `block_shape`",
    )
    return tuple(max(size // max(count, 1), 1) for size, count in pairs)
