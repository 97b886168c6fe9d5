"""Reduce, ArgMin and ArgMax on the OpenCL backends."""

import numpy as np
import pytest

from netwright import layers as L
from support.lines import Variants

either_shape = pytest.mark.parametrize("gpu_like", [False, True])


@pytest.mark.slow
@either_shape
def test_any_axes_of_windows_and_halves(gpu_like):
    cases = Variants()
    x = cases.window(3, 5, 7, 37)
    cases.add(L.reduce_sum(x), L.reduce_max(x, (2, 0), keep_dims=True), L.reduce_l2_norm(x, (1, -1)))
    cases.add(L.reduce_min(x, ()), L.reduce_product(x, 1))
    half = cases.window(2, 9, 11, 19, dtype=np.float16)
    cases.add(L.concat([L.reduce_mean(half, (1, 2)), cases.random(2, 3, dtype=np.float16)], -1))
    assert cases.check(gpu_like=gpu_like).count("reduce") == 6


@pytest.mark.slow
@either_shape
def test_nan_infinity_and_ties(gpu_like):
    cases = Variants()
    rows = cases.special(67)
    along, across = cases.given(rows), cases.given(rows.T)
    cases.add(L.reduce_max(along, 1), L.reduce_min(across, 0), L.reduce_log_sum_exp(across, 0))
    cases.add(L.reduce_l2_norm(cases.given(rows * 1e30), 1))
    cases.add(L.argmax(along, 1), L.argmin(across, 0, select_last=True, index_type="int32"))
    assert cases.check(gpu_like=gpu_like).count("arg_min_max") == 2


@pytest.mark.slow
@either_shape
def test_long_sums_do_not_drift(gpu_like):
    cases = Variants()
    x = cases.given(np.full((300_001, 8), 0.1))
    cases.add(L.reduce_mean(x), L.reduce_sum(x, 0))
    cases.check(gpu_like=gpu_like, tolerance=2e-6)


def test_empty_axes_give_the_identity():
    cases = Variants()
    x = cases.random(3, 0, 4)
    cases.add(*(L.reduce(x, operation, 1) for operation in L.ReduceOperation), L.reduce_sum(x), L.reduce_sum(x, 0))
    cases.check(gpu_like=True)


def test_a_global_mean_takes_the_layers_after_it():
    cases = Variants()
    mean = L.reduce_mean(cases.random(2, 7, 7, 40), (1, 2), keep_dims=True)
    cases.add(L.relu(L.add(mean, cases.random(40))))
    assert cases.check("GpuFsa", gpu_like=True) == ["reduce"]
