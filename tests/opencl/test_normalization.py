"""Softmax and the normalizations on the OpenCL backends."""

import numpy as np
import pytest

from netwright import layers as L
from support.lines import Variants

either_shape = pytest.mark.parametrize("gpu_like", [False, True])


@pytest.mark.slow
@either_shape
def test_nan_and_infinity_along_either_axis(gpu_like):
    cases = Variants()
    rows = cases.special(67)
    along, across = cases.given(rows), cases.given(rows.T)
    cases.add(L.softmax(along, beta=2.5), L.log_softmax(across, 0, beta=-0.5))
    cases.add(L.l2_normalization(across, 0, epsilon=0), L.layer_normalization(along))
    assert sorted(cases.check(gpu_like=gpu_like)) == ["l2_normalize", "log_softmax", "softmax", "standardize"]


@pytest.mark.slow
@either_shape
def test_measured_statistics_of_windows_and_halves(gpu_like):
    cases = Variants()
    x, channels = cases.window(2, 6, 7, 18), cases.random(18)
    cases.add(L.concat([L.group_normalization(x, channels, np.float32(2), groups=3), cases.random(2, 6, 7, 1)], -1))
    cases.add(L.instance_normalization(x, None, channels))
    cases.add(L.group_normalization(cases.random(2, 6, 35), cases.random(6), groups=2, layout="NCHW"))
    half = cases.window(5, 3, 37, dtype=np.float16)
    cases.add(L.rms_normalization(half, cases.random(3, 1, dtype=np.float16), axes=(0, 2)))
    assert cases.check(gpu_like=gpu_like).count("standardize") == 4


def test_variance_survives_a_large_mean():
    cases = Variants()
    cases.add(L.layer_normalization(cases.given([1000 + cases.rng.normal(size=5001), np.full(5001, 1000.1)])))
    cases.check(tolerance=1e-4)


def test_local_response():
    cases = Variants()
    x = cases.window(2, 5, 4, 19)
    cases.add(L.local_response_normalization(x, 4, alpha=0.3, beta=0.75, k=2))
    cases.add(L.local_response_normalization(x, 3, channel="within"))
    assert cases.check(gpu_like=True).count("local_response") == 2


@pytest.mark.slow
def test_each_takes_the_layers_after_it():
    cases = Variants()
    x, statistics = cases.random(2, 3, 40), cases.rng.uniform(0.5, 2, (4, 40)).astype(np.float32)
    results = (
        L.softmax(x, 1),
        L.layer_normalization(x, None, statistics[0]),
        L.l2_normalization(x),
        L.batch_normalization(x, *statistics),
        L.local_response_normalization(x, 3),
    )
    cases.add(*(L.relu(L.subtract(x, result)) for result in results))
    kernels = cases.check("GpuFsa", gpu_like=True)
    assert sorted(kernels) == ["batch_normalize", "l2_normalize", "local_response", "softmax", "standardize"]
