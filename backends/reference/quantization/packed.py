"""Decodes packed weights: first to integers with a scale for each block, which CpuAcc takes too, and then to floats."""

import math
from collections.abc import Callable

import attrs
import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.core.types.bits import unpack_bits
from netwright.layers import DequantizePackedDescriptor
from netwright.layers import PackedFormat as P
from netwright.layers.quantization.packed import block_counts, plain_bits

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int16)
_DOUBLED_FLOAT4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel().astype(np.int16)


def _half(blocks: Array, start: int = 0) -> Array:
    """Read the float16 at byte `start` of each block."""
    return blocks[:, start : start + 2].view("<f2").astype(np.float32)


def _fields(data: Array, bits: int, run: int = 1) -> Array:
    """Split bytes into fields of `bits`. Of each `run` bytes, all the lowest fields come first, then the next."""
    shifts = np.arange(0, 8, bits, dtype=np.int16)[:, None]
    return np.asarray(data.reshape(len(data), -1, 1, run) >> shifts & (2**bits - 1)).reshape(len(data), -1)


def _five_bits(data: Array) -> Array:
    return np.asarray(_fields(data[:, :4], 1) * 16 + _fields(data[:, 4:], 4, 16))


def _q3_k(b: Array) -> tuple[Array, ...]:
    scales = _fields(b[:, 96:104], 4, 8) + 16 * _fields(b[:, 104:108], 2, 4) - 32
    return _fields(b[:, 32:96], 2, 32) + 4 * _fields(b[:, :32], 1, 32) - 4, _half(b, 108) * scales


def _six_bit_scales(b: Array) -> tuple[Array, Array]:
    """Read the scales and the minimums of a Q4_K or Q5_K block.

    Four scales and four minimums have a byte each, whose top bits extend the nibbles of the other eight.
    """
    first, second = b[:, 4:12] & 63, _fields(b[:, 12:16], 4, 4) + 16 * (b[:, 4:12] >> 6)
    scales, minimums = np.hstack([first[:, :4], second[:, :4]]), np.hstack([first[:, 4:], second[:, 4:]])
    return _half(b) * scales, _half(b, 2) * minimums


def _q6_k(b: Array) -> tuple[Array, ...]:
    steps = _fields(b[:, :128], 4, 64) + 16 * _fields(b[:, 128:192], 2, 32) - 32
    return steps, _half(b, 208) * b[:, 192:208].view(np.int8)


def _iq4_xs(b: Array) -> tuple[Array, ...]:
    scales = _fields(b[:, 4:8], 4) + 16 * _fields(b[:, 2:4], 2) - 32
    return _NONLINEAR[_fields(b[:, 8:], 4, 16)], _half(b) * scales


def _mxfp4(b: Array) -> tuple[Array, ...]:
    return _DOUBLED_FLOAT4[_fields(b[:, 1:], 4, 16)], np.ldexp(np.float32(1), b[:, :1].astype(np.int32) - 128)


@attrs.frozen
class _Decoder:
    """Reads one of GGUF's formats."""

    steps: P
    """The least plain format that holds its integers. The unsigned ones come with minimums."""
    run: int
    """How many integers share a scale."""
    read: Callable[[Array], tuple[Array, ...]]
    """From the bytes as [blocks, bytes] to the integers, the scales and any minimums, each with a row for a block."""


_DECODERS = {
    P.Q1_0: _Decoder(P.INT2, 128, lambda b: (2 * _fields(b[:, 2:], 1) - 1, _half(b))),
    # These two go from -1 to 2, which fits two bits only when negated.
    P.Q2_0: _Decoder(P.INT2, 64, lambda b: (1 - _fields(b[:, 2:], 2), -_half(b))),
    P.TQ2_0: _Decoder(P.INT2, 256, lambda b: (1 - _fields(b[:, :64], 2, 32), -_half(b, 64))),
    P.Q4_0: _Decoder(P.INT4, 32, lambda b: (_fields(b[:, 2:], 4, 16) - 8, _half(b))),
    P.Q4_1: _Decoder(P.UINT4, 32, lambda b: (_fields(b[:, 4:], 4, 16), _half(b), -_half(b, 2))),
    P.Q5_0: _Decoder(P.INT8, 32, lambda b: (_five_bits(b[:, 2:]) - 16, _half(b))),
    P.Q5_1: _Decoder(P.UINT8, 32, lambda b: (_five_bits(b[:, 4:]), _half(b), -_half(b, 2))),
    P.Q8_0: _Decoder(P.INT8, 32, lambda b: (b[:, 2:].view(np.int8), _half(b))),
    P.Q8_1: _Decoder(P.INT8, 32, lambda b: (b[:, 4:].view(np.int8), _half(b))),
    P.Q2_K: _Decoder(
        P.UINT2,
        16,
        lambda b: (_fields(b[:, 16:80], 2, 32), _half(b, 80) * (b[:, :16] & 15), _half(b, 82) * (b[:, :16] >> 4)),
    ),
    P.Q3_K: _Decoder(P.INT4, 16, _q3_k),
    P.Q4_K: _Decoder(P.UINT4, 32, lambda b: (_fields(b[:, 16:], 4, 32), *_six_bit_scales(b))),
    P.Q5_K: _Decoder(
        P.UINT8, 32, lambda b: (_fields(b[:, 48:], 4, 32) + 16 * _fields(b[:, 16:48], 1, 32), *_six_bit_scales(b))
    ),
    P.Q6_K: _Decoder(P.INT8, 16, _q6_k),
    P.Q8_K: _Decoder(P.INT8, 256, lambda b: (b[:, 4:260].view(np.int8), b[:, :4].view("<f4"))),
    P.IQ4_NL: _Decoder(P.INT8, 32, lambda b: (_NONLINEAR[_fields(b[:, 2:], 4, 16)], _half(b))),
    P.IQ4_XS: _Decoder(P.INT8, 32, _iq4_xs),
    P.MXFP4: _Decoder(P.INT8, 32, _mxfp4),
}


@attrs.frozen
class Blocking:
    """The form in which any format's values are `(steps - zero_points) * scales - minimums`."""

    bits: int
    is_signed: bool
    block_shape: tuple[int, ...]
    has_minimums: bool

    @staticmethod
    def of(layer: DequantizePackedDescriptor) -> "Blocking":
        """The form of a layer's weights, which takes no look at their data."""
        if layer.format.is_plain:
            return Blocking(*plain_bits(layer.format), layer.block_shape, has_minimums=False)
        decoder = _DECODERS[layer.format]
        bits, is_signed = plain_bits(decoder.steps)
        return Blocking(bits, is_signed, (*[1] * (len(layer.shape) - 1), decoder.run), has_minimums=not is_signed)


def unpacked(
    layer: DequantizePackedDescriptor, input: Array, scales: Array | None, zero_points: Array | None
) -> tuple[Array, Array, Array | None, Array | None]:
    """Return the steps of weights that are not empty, and for each block the scale, zero point and minimum."""
    form = Blocking.of(layer)
    blocks, minimums = block_counts(layer.shape, form.block_shape), None
    if layer.format.is_plain:
        steps: Array = unpack_bits(input, form.bits, math.prod(layer.shape), form.is_signed)
    else:
        data = np.ascontiguousarray(input).reshape(-1, layer.format.block[1])
        steps, scales, *rest = _DECODERS[layer.format].read(data)
        minimums = rest[0].reshape(blocks) if rest else None
    points = None if zero_points is None else np.broadcast_to(zero_points.astype(np.float32), blocks)
    return steps.reshape(layer.shape), np.asarray(scales, np.float32).reshape(blocks), points, minimums


def spread(values: Array, block_shape: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Repeat each block's entry for its elements. The result broadcasts to `shape`."""
    for axis, (block, size) in enumerate(zip(block_shape, shape, strict=True)):
        if 1 < block < size:
            values = values.take(np.arange(size) // block, axis)
    return values


def decoded(layer: DequantizePackedDescriptor, input: Array, scales: Array | None, zero_points: Array | None) -> Array:
    """Return the weights in float32."""
    if not input.size:
        return np.zeros(layer.shape, np.float32)
    steps, scales, zero_points, minimums = unpacked(layer, input, scales, zero_points)
    values, block_shape = steps.astype(np.float32), Blocking.of(layer).block_shape
    for apply, operand in ((np.subtract, zero_points), (np.multiply, scales), (np.subtract, minimums)):
        if operand is not None:
            apply(values, spread(operand, block_shape, layer.shape), out=values)
    return values


@ref_workload(DequantizePackedDescriptor)
class RefDequantizePackedWorkload(RefWorkload[DequantizePackedDescriptor]):
    def compute(self, input: Array, scales: Array | None, zero_points: Array | None) -> Array:
        return decoded(self.parameters, input, scales, zero_points)
