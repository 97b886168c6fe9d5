"""Decodes GGUF's block formats. Each decoder takes the bytes as [blocks, bytes], and gives [blocks, values]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import DequantizePackedDescriptor
from netwright.layers import PackedFormat as P

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int16)
_DOUBLED_FLOAT4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel().astype(np.int16)


def _half(blocks: Array, start: int = 0) -> Array:
    """Read the float16 at byte `start` of each block."""
    return blocks[:, start : start + 2].view("<f2").astype(np.float32)


def _fields(data: Array, bits: int, run: int = 1) -> Array:
    """Split bytes into fields of `bits`. Of each `run` bytes, all the lowest fields come first, then the next."""
    shifts = np.arange(0, 8, bits, dtype=np.int16)[:, None]
    return np.asarray(data.reshape(len(data), -1, 1, run) >> shifts & (2**bits - 1)).reshape(len(data), -1)


def _grouped(steps: Array, scales: Array, minimums: Array | None = None) -> Array:
    """Scale each equal part of a block by its entry of `scales`, and subtract its entry of `minimums`."""
    scaled = steps.reshape(*scales.shape, -1) * scales[..., None]
    return np.asarray(scaled if minimums is None else scaled - minimums[..., None])


def _five_bits(data: Array) -> Array:
    return np.asarray(_fields(data[:, :4], 1) * 16 + _fields(data[:, 4:], 4, 16))


def _q3_k(b: Array) -> Array:
    scales = _fields(b[:, 96:104], 4, 8) + 16 * _fields(b[:, 104:108], 2, 4) - 32
    return _grouped(_fields(b[:, 32:96], 2, 32) + 4 * _fields(b[:, :32], 1, 32) - 4, _half(b, 108) * scales)


def _with_six_bit_scales(b: Array, steps: Array) -> Array:
    """Scale the steps of a Q4_K or Q5_K block.

    Four scales and four minimums have a byte each, whose top bits extend the nibbles of the other eight.
    """
    first, second = b[:, 4:12] & 63, _fields(b[:, 12:16], 4, 4) + 16 * (b[:, 4:12] >> 6)
    scales, minimums = np.hstack([first[:, :4], second[:, :4]]), np.hstack([first[:, 4:], second[:, 4:]])
    return _grouped(steps, _half(b) * scales, _half(b, 2) * minimums)


def _q6_k(b: Array) -> Array:
    steps = _fields(b[:, :128], 4, 64) + 16 * _fields(b[:, 128:192], 2, 32) - 32
    return _grouped(steps, _half(b, 208) * b[:, 192:208].view(np.int8))


def _iq4_xs(b: Array) -> Array:
    scales = _fields(b[:, 4:8], 4) + 16 * _fields(b[:, 2:4], 2) - 32
    return _grouped(_NONLINEAR[_fields(b[:, 8:], 4, 16)], _half(b) * scales)


_DECODERS: dict[P, Callable[[Array], Any]] = {
    P.Q1_0: lambda b: _half(b) * (2 * _fields(b[:, 2:], 1) - 1),
    P.Q2_0: lambda b: _half(b) * (_fields(b[:, 2:], 2) - 1),
    P.Q4_0: lambda b: _half(b) * (_fields(b[:, 2:], 4, 16) - 8),
    P.Q4_1: lambda b: _half(b) * _fields(b[:, 4:], 4, 16) + _half(b, 2),
    P.Q5_0: lambda b: _half(b) * (_five_bits(b[:, 2:]) - 16),
    P.Q5_1: lambda b: _half(b) * _five_bits(b[:, 4:]) + _half(b, 2),
    P.Q8_0: lambda b: _half(b) * b[:, 2:].view(np.int8),
    P.Q8_1: lambda b: _half(b) * b[:, 4:].view(np.int8),
    P.Q2_K: lambda b: _grouped(
        _fields(b[:, 16:80], 2, 32), _half(b, 80) * (b[:, :16] & 15), _half(b, 82) * (b[:, :16] >> 4)
    ),
    P.Q3_K: _q3_k,
    P.Q4_K: lambda b: _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32)),
    P.Q5_K: lambda b: _with_six_bit_scales(b, _fields(b[:, 48:], 4, 32) + 16 * _fields(b[:, 16:48], 1, 32)),
    P.Q6_K: _q6_k,
    P.Q8_K: lambda b: b[:, :4].view("<f4") * b[:, 4:260].view(np.int8),
    P.IQ4_NL: lambda b: _half(b) * _NONLINEAR[_fields(b[:, 2:], 4, 16)],
    P.IQ4_XS: _iq4_xs,
    P.TQ2_0: lambda b: _half(b, 64) * (_fields(b[:, :64], 2, 32) - 1),
    P.MXFP4: lambda b: (
        np.ldexp(np.float32(1), b[:, :1].astype(np.int32) - 128) * _DOUBLED_FLOAT4[_fields(b[:, 1:], 4, 16)]
    ),
}


@ref_workload(DequantizePackedDescriptor)
class RefDequantizePackedWorkload(RefWorkload[DequantizePackedDescriptor]):
    def compute(self, input: Array) -> Array:
        format, shape = self.parameters.format, self.parameters.shape
        if not input.size:
            return np.zeros(shape, np.float32)
        return np.reshape(_DECODERS[format](np.ascontiguousarray(input).reshape(-1, format.block[1])), shape)
