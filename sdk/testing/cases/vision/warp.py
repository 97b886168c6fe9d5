"""Defines the cases for grid sampling and deformable convolution."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.core import Array, ConstTensor
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import floats, gives, line, rescaled, to_nchw
from netwright.testing.cases.nn.convolution import convolved


def _grid_samples() -> Iterator[Case]:
    row, grid = line(1, 8, 16, 32, 64), line(1, -1.5, -1, 0, 0.25, 1.25)  # pixels -1.5, -0.5, 1.5, 2 and 4
    for padding, values in {
        "zeros": (0, 4, 24, 32, 0),
        "border": (8, 8, 24, 32, 64),
        "reflection": (12, 8, 24, 32, 64),
    }.items():
        sample = partial(L.grid_sample, padding=padding)
        yield Case(f"grid_sample_{padding}", [row, grid], sample, gives(line(1, *values)))
    cubic, middle = partial(L.grid_sample, method="cubic"), (16 + 32) * 19 / 32 - (8 + 64) * 3 / 32
    yield Case("grid_sample_cubic", [row, line(1, 0, 0.25)], cubic, gives(line(1, middle, 32)))
    nearest = partial(L.grid_sample, method="nearest", align_corners=True, layout="NCHW")
    image, points = np.array([[[[1, 2, 3], [4, 5, 6]]]], np.int32), floats([[[1, -1], [-0.5, 1], [math.inf, 0]]])
    yield Case("grid_sample_nearest", [image, points], nearest, gives([[[[3, 4, 0]]]]))
    finer = partial(L.grid_sample, grid=grid, requantize=rescaled(0.25, 1))
    yield Case("grid_sample_quantized", [quantized(row, 0.5)], finer, gives(line(1, 1, 9, 49, 65, 1)))


def _deformed() -> Iterator[Case]:
    x, weights, bias = normal(2, 5, 6, 4), normal(6, 2, 2, 2), normal(6)
    # The first half of the channels is read one row further down, and the second half counts twice.
    offsets, mask = np.zeros((2, 3, 4, 2, 4, 2), np.float32), np.ones((2, 3, 4, 2, 4), np.float32)
    offsets[..., 0, :, 0], mask[..., 1, :] = 1, 2
    padded = np.pad(x, [(0, 0), (0, 2), (0, 0), (0, 0)])
    moved = np.concatenate([padded[:, 1:, :, :2], 2 * padded[:, :-1, :, 2:]], axis=-1)
    expected = convolved(moved, weights, bias, strides=(2, 1), dilations=(1, 2))
    build = partial(
        L.deformable_convolution,
        strides=(2, 1),
        dilations=(1, 2),
        padding=[(0, 1), (0, 0)],
        groups=2,
        offset_groups=2,
    )
    inputs = [x, weights, offsets.reshape(2, 3, 4, -1), bias, mask.reshape(2, 3, 4, -1)]
    yield Case("deformable_convolution", inputs, build, gives(expected))
    inputs = [to_nchw(each) if each.ndim > 1 else each for each in inputs]
    yield Case("deformable_convolution_nchw", inputs, partial(build, layout="NCHW"), gives(to_nchw(expected)))
    between = partial(L.deformable_convolution, requantize=rescaled(0.25))
    operands: list[Array | ConstTensor] = [
        quantized(line(1, 4, 8), 0.5),
        quantized(line(1, 2), 0.5),
        line(1, 0.25, 0.5),
    ]
    yield Case("deformable_convolution_quantized", operands, between, gives(line(1, 10, 8)))


def cases() -> Iterator[Case]:
    yield from _grid_samples()
    yield from _deformed()
    matrices = floats([[2, 0, 1], [0, 1, 0]])
    centres = partial(L.affine_grid, size=(1, 2))
    yield Case("affine_grid", [matrices], centres, gives([[[[0, 0], [2, 0]]]]))
    corners, expected = partial(L.affine_grid, align_corners=True), [[[[-1, -1], [3, -1]], [[-1, 1], [3, 1]]]]
    yield Case("affine_grid_aligned", [matrices, np.array([2, 2])], corners, gives(expected))
