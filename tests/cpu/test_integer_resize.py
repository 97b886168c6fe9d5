"""Bilinear Resize of bytes gives the same ones as CpuRef, ties included."""

import itertools

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core import Requantization
from support.cpu import check, check_sizes
from support.quantized import ROUNDINGS, TARGETS, grid, stored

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
