"""Defines the cases for transposed convolutions and Col2Im."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, floats, gives, is_inside, line, rescaled, to_nchw, windows

# The builder's options, and the cropping at the start and the size that they come to, for a kernel of 3 on a size of 3.
_GEOMETRIES: dict[str, tuple[dict[str, Any], int, int]] = {
    "valid": ({}, 0, 5),
    "strided": ({"strides": 2, "padding": 1, "output_padding": 1}, 1, 6),
    "dilated": ({"dilations": 2, "groups": 2}, 0, 7),
    "same": ({"strides": 2, "padding": "same", "groups": 4}, 0, 6),
    "same_lower": ({"strides": 2, "padding": "same_lower"}, 1, 6),
    "gaps": ({"strides": 4, "padding": "same"}, 0, 12),
}


def _spread(x: Array, weights: Array, start: int, size: int, strides: int = 1, dilations: int = 1, **_: Any) -> Array:
    """Compute a transposed convolution tap by tap, with channels last and the same geometry on each axis."""
    rank, (outputs, *kernel, depth) = x.ndim - 2, weights.shape
    x, weights, result = x.astype(float), weights.astype(float), np.zeros((len(x), *[size] * rank, outputs))
    for at, taps in windows(x.shape[1:-1], kernel, [strides] * rank, [dilations] * rank, [(start, 0)] * rank):
        for output in range(outputs):
            first = output // (outputs * depth // x.shape[-1]) * depth
            for tap, position in taps.items():
                if is_inside(position, result.shape[1:-1]):
                    result[:, *position, output] += x[:, *at, first : first + depth] @ weights[output, *tap]
    return result


def _transposed(rank: int, geometries: Sequence[str]) -> Iterator[Case]:
    name = f"transpose_convolution{rank}d"
    x, bias, convolve = normal(2, *[3] * rank, 4), normal(8), getattr(L, name)
    for geometry in geometries:
        options, start, size = _GEOMETRIES[geometry]
        weights = normal(8, *[3] * rank, 4 // options.get("groups", 1))
        build, expected = partial(convolve, bias=bias, **options), _spread(x, weights, start, size, **options) + bias
        yield Case(f"{name}_{geometry}", [x], partial(build, weights=weights), gives(expected))
        fed = [to_nchw(x), to_nchw(weights)]
        yield Case(f"{name}_{geometry}_nchw", fed, partial(build, layout="NCHW"), gives(to_nchw(expected)))
    row, pair = quantized(line(rank, 12, 14, 16), 0.5, 10), quantized(line(rank, 2, 4), 0.5)
    longer = partial(convolve, weights=pair, output_shape=line(rank, *range(5)).shape, requantize=rescaled(0.5, -5))
    yield Case(f"{name}_quantized", [row], longer, gives(line(rank, -3, 3, 9, 7, -5)))


def cases() -> Iterator[Case]:
    yield from _transposed(2, list(_GEOMETRIES))
    for rank in (1, 3):
        yield from _transposed(rank, ["strided", "dilated"])
    x, weights = normal(1, 3, 3, 2), normal(3, 3, 3, 2)
    yield Case(
        "transpose_convolution2d_computed_shape",
        [x, weights, np.array([5, 5], np.int32)],
        lambda x, weights, shape: L.transpose_convolution2d(x, weights, strides=2, padding="same", output_shape=shape),
        gives(_spread(x, weights, 1, 5, strides=2)),
    )
    plain = partial(_spread, start=0, size=5)
    yield Case("transpose_convolution2d_empty", [x[:0], weights], L.transpose_convolution2d, plain)
    for kind in OTHER_FLOATS:
        inputs = [x.astype(kind.numpy), weights.astype(kind.numpy)]
        yield Case(f"transpose_convolution2d_{kind}", inputs, L.transpose_convolution2d, plain)

    blocks, pairs = floats([[1, 2, 3], [10, 20, 30]]), partial(L.col2im, image_shape=[4], block_shape=[2])
    yield Case("col2im", [blocks], pairs, gives(line(1, 1, 12, 23, 30)))
    spaced = partial(L.col2im, strides=2, dilations=(1, 3), padding=(0, 1), layout="NCHW")
    shapes = [np.array([1, 6]), np.array([1, 2])]
    yield Case("col2im_spaced", [blocks, *shapes], spaced, gives([[[[0, 2, 10, 3, 20, 0]]]]))
    halved = partial(pairs, requantize=rescaled(0.25))
    yield Case("col2im_quantized", [quantized(blocks, 0.5)], halved, gives(line(1, 2, 24, 46, 60)))
