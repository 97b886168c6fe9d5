"""Winograd's method on bytes, for targets that cannot multiply them, gives the same bytes as CpuRef."""

import functools
from unittest import mock

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.kernels.integer.winograd import IntegerWinograd
from netwright.backends.cpu.runtime import launch
from support.cpu import check, check_sizes, values
from support.quantized import ROUNDINGS, stored, weighted, without

exact = functools.partial(check, rtol=0, atol=0)
TARGETS = [
    without(8, "avx512vnni", "avxvnni"),
    {"lanes": 4, "features": ""},
    without(16, "avx512vnni", "avxvnni") | {"threads": 2},
]


@pytest.fixture
def used_winograd():
    with mock.patch.object(launch, "compiled", wraps=launch.compiled) as compiled:
        yield lambda: any(isinstance(call.args[0], IntegerWinograd) for call in compiled.call_args_list)


CASES = [((2, 13, 11, 19), 37, "same"), ((1, 6, 6, 16), 16, "valid"), ((1, 2, 9, 65), 130, ((3, 2), (0, 4)))]


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("target", range(3))
@pytest.mark.parametrize("case", range(len(CASES)))
def test_convolutions(case, target, used_winograd):
    (shape, outputs, padding), turn = CASES[case], case + target
    x = stored([np.int8, np.uint8][turn % 2], *shape)
    weights = stored([np.int8, np.uint8][turn // 2 % 2], outputs, 3, 3, shape[-1])

    def build(x):
        return weighted(L.convolution2d, x, weights, [0.001, 2**-11], ROUNDINGS[turn % 4], padding=padding)

    exact(build, x, at_end=bool(turn % 2), **TARGETS[target])
    assert used_winograd()


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "fits"), [(917, True), (918, False)])
def test_the_largest_sums_are_exact(channels, fits, used_winograd):
    assert (4 * 9 * channels * 255**2 < 2**31) == fits
    zero_points = np.resize(np.uint8([0, 255]), 16)
    weights = np.broadcast_to(~zero_points.reshape(16, 1, 1, 1), (16, 3, 3, channels)).copy()
    x = np.full((1, 4, 4, channels), 255, np.uint8)
    exact(lambda x: L.integer_convolution2d(x, weights, None, zero_points, padding="same"), x, **TARGETS[0])
    assert used_winograd() == fits


def test_a_zero_point_that_is_computed_and_an_epilogue(used_winograd):
    def build(x):
        steps, scale, zero = L.dynamic_quantize(x)
        sums = L.integer_convolution2d(steps, stored(np.int8, 21, 3, 3, 17), zero, padding="same")
        return L.relu(L.cast(sums, "float32") * scale)

    exact(build, values(1, 5, 7, 17), **TARGETS[0])
    assert used_winograd()


@pytest.mark.slow
@pytest.mark.parametrize("target", range(3))
def test_named_sizes(target, used_winograd):
    def build(x):
        return weighted(L.convolution2d, x, stored(np.int8, 35, 3, 3, 17), [0.001], ROUNDINGS[target], padding="same")

    info = nw.TensorInfo(("n", "h", "w", 17), "int8")
    check_sizes(build, info, rtol=0, atol=0, options=TARGETS[target], n=3, h=13, w=18)
    assert used_winograd()
