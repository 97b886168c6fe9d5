"""Bilinear Resize and transposed convolutions of bytes give the same ones as CpuRef, ties included."""

import itertools

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core import Requantization
from support.cpu import check, check_sizes
from support.quantized import ROUNDINGS, TARGETS, grid, stored, weighted

MODES = [mode for mode in L.CoordinateMode if "crop" not in mode]
TARGET_SIZES = [{"scales": 2}, {"size": (7, 3)}, {"size": (1, 1)}, {"scales": (1, 1.7)}]
CASES = list(itertools.product([np.int8, np.uint8], ROUNDINGS, MODES))


def resized(x, rounding, scale=0.1, **options):
    dtype = x.info.data_type.numpy
    result = Requantization(grid(dtype, scale, 100), rounding=rounding)
    return L.resize(L.reinterpret(x, grid(dtype, 0.1, 100)), method="bilinear", requantize=result, **options)


@pytest.mark.slow_except_every(7)
@pytest.mark.parametrize("turn", range(len(CASES)))
def test_every_type_rounding_and_coordinate_mode(turn):
    dtype, rounding, mode = CASES[turn]

    def build(x):
        own = [resized(x, rounding, coordinates=mode, **each) for each in TARGET_SIZES]
        return *own, resized(x, rounding, 0.07, coordinates=mode, scales=2, layout="NCHW")

    x = stored(dtype, *[(2, 4, 5, 37), (1, 1, 6, 3)][turn % 5 == 0])
    assert "Resize" in check(build, x, rtol=0, atol=0, **TARGETS[turn % len(TARGETS)])


@pytest.mark.parametrize("rounding", ["half_even", "fixed_point"])
def test_named_sizes(rounding):
    info = nw.TensorInfo(("n", "h", "w", 19), "int8")
    assert "Resize" in check_sizes(lambda x: resized(x, rounding, scales=2), info, rtol=0, atol=0, n=2, h=6, w=9)


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("seed", range(40))
def test_transposed_convolutions_of_any_geometry(seed):
    rng = np.random.default_rng(seed)
    dtype, stride, kernel = [np.int8, np.uint8][seed % 2], int(rng.integers(1, 4)), rng.integers(1, 6, 2).tolist()
    padding = ["valid", "same", "same_lower", rng.integers(0, 3, (2, 2)).tolist()][seed % 4]
    options = {"strides": stride, "padding": padding, "layout": "NCHW" if seed % 3 == 0 else "NHWC"}
    options |= {"output_padding": rng.integers(0, stride, 2).tolist()} if seed % 4 == 3 else {}
    x, weights = stored(dtype, 2, 6, 5, 7), stored(dtype, 5, *kernel, 7)
    if seed % 3 == 0:
        x, weights = (np.ascontiguousarray(each.transpose(0, 3, 1, 2)) for each in (x, weights))
    scales, bias = rng.uniform(0.001, 0.003, 5 if seed % 5 else 1), rng.integers(-9999, 9999, 5).astype(np.int32)

    def build(x):
        return weighted(L.transpose_convolution2d, x, weights, scales, ROUNDINGS[seed // 4 % 4], bias, **options)

    assert "ClampedSum" in check(build, x, rtol=0, atol=0)


def test_a_transposed_convolution_at_named_sizes():
    def build(x):
        weights = stored(np.int8, 5, 3, 4, 7)
        return weighted(L.transpose_convolution2d, x, weights, [0.002], "half_even", strides=2, padding=1)

    info = nw.TensorInfo(("n", "h", "w", 7), "int8")
    assert "ClampedSum" in check_sizes(build, info, rtol=0, atol=0, count=20, n=2, h=6, w=9)
