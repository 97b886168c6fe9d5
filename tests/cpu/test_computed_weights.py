"""Products and convolutions on CpuAcc whose weights are inputs."""

import numpy as np
import pytest

from netwright import layers as L
from support.cpu import WIDTHS, check, check_sizes, values

CONVOLUTIONS = {
    "dense": (lambda x, w, b: L.convolution2d(x, w, b, padding="same"), (2, 7, 9, 5), (70, 3, 3, 5), 70),
    "grouped": (lambda x, w, b: L.convolution2d(x, w, b, groups=3), (1, 6, 6, 6), (15, 2, 3, 2), 15),
    "depthwise": (L.depthwise_convolution2d, (1, 6, 7, 19), (1, 3, 3, 19), 19),
    "multiplier": (L.depthwise_convolution2d, (1, 6, 7, 3), (1, 2, 2, 6), 6),
    "groups of one": (lambda x, w, b: L.convolution2d(x, w, b, groups=5), (1, 6, 6, 5), (5, 3, 3, 1), 5),
    "1-D": (L.convolution1d, (2, 11, 4), (1, 3, 4), 1),
    "3-D": (L.convolution3d, (1, 4, 4, 5, 2), (16, 2, 2, 2, 2), 16),
}


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, lanes):
    build, image, weights, outputs = CONVOLUTIONS[name]
    inputs = values(*image), values(*weights), values(outputs)
    assert check(lambda *each: L.relu(build(*each)), *inputs, lanes=lanes, threads=2) == ["Fused"]


@pytest.mark.slow
def test_convolutions_of_any_size_beside_ones_that_could_fuse():
    def build(x, weights):
        return L.convolution2d(L.depthwise_convolution2d(x, weights, padding="same"), values(8, 1, 1, 32))

    check_sizes(build, ("batch", "height", 40, 32), (1, 3, 3, 32), batch=2, height=40)


@pytest.mark.parametrize("shape", [(9,), (1, 9), (2, 5, 9)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fully_connected(shape, dtype):
    check(L.fully_connected, *(values(*each).astype(dtype) for each in (shape, (21, 9), (21,))), rtol=1e-3)


@pytest.mark.slow
def test_fully_connected_of_any_size():
    shapes = ("rows", "depth"), ("columns", "depth"), ("columns",)
    check_sizes(L.fully_connected, *shapes, rows=20, depth=40, columns=70)
