"""Pooling on the OpenCL backends."""

import numpy as np
import pytest

from netwright import layers as L
from support.cpu import network_of, values
from support.opencl import check_on_device

pytestmark = pytest.mark.parametrize("gpu_like", [False, True])


@pytest.mark.slow
def test_algorithms_and_paddings(gpu_like):
    def build(x, line, volume):
        return (
            L.max_pooling2d(x, 3, strides=2, padding=1, ceil_mode=True),
            L.max_pooling2d(x, 2, strides=1, padding=3),  # some windows see no data
            L.average_pooling2d(x, (3, 2), strides=2, padding="same_lower", dilations=(2, 3)),
            L.average_pooling2d(x, 4, strides=3, padding=[(1, 0), (2, 1)], ceil_mode=True, count_padding=True),
            L.l2_pooling2d(x, (7, 9), strides=4, padding="same", dilations=(1, 2), layout="NCHW"),
            L.average_pooling2d(x, (9, 11)),
            L.l2_pooling2d(x, (11, 35), layout="NCHW"),
            L.max_pooling1d(line, 20, strides=7, padding=2),
            L.average_pooling3d(volume, 3, strides=2, padding=1),
        )

    inputs = values(2, 9, 11, 35), values(1, 50, 3), values(1, 4, 5, 6, 2)
    kernels = check_on_device(*network_of(build, inputs), gpu_like=gpu_like).kernels
    assert (kernels.count("pooling"), kernels.count("global_pooling")) == (7, 2)


def test_nan_infinity_and_an_empty_image(gpu_like):
    def build(x, empty):
        return L.max_pooling2d(x, 2), L.max_pooling2d(x, 6), L.average_pooling2d(empty, 2, padding=1)

    x = values(1, 6, 6, 8)
    x[0, 0, 0, 0], x[0, 5, 5, 1], x[0, 2, 3, 2], x[..., 3] = np.nan, np.nan, np.inf, -np.inf
    check_on_device(*network_of(build, [x, values(1, 0, 4, 3)]), gpu_like=gpu_like)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fused_between_windows(gpu_like, dtype):
    def build(x, other):
        left, right = L.split(x, 2, axis=3)
        return L.concat([L.relu(L.average_pooling2d(left, 5) + other), L.max_pooling2d(right, 5)], axis=3)

    inputs = [each.astype(dtype) for each in (values(2, 10, 5, 12), values(6))]
    kernels = check_on_device(*network_of(build, inputs), "GpuFsa", gpu_like).kernels
    assert kernels.count("pooling") == 2 and "elementwise" not in kernels
