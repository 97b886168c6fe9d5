"""Matrix products and transposed convolution on the OpenCL backends."""

import numpy as np
import pytest

from netwright import layers as L
from support.cpu import network_of, values
from support.opencl import check_on_device

pytestmark = pytest.mark.parametrize("gpu_like", [False, True])


@pytest.mark.slow
def test_matrices(gpu_like):
    def build(x, y, empty):
        return (
            L.fully_connected(x, values(37, 19), values(37)),
            L.fully_connected(empty, values(5, 0), values(5)),
            L.batch_matmul(x, y, transpose_right=True),
            L.batch_matmul(x, values(3, 7, 9), transpose_left=True),
            L.batch_matmul(y, values(3, 19, 11)),
        )

    inputs = values(2, 1, 7, 19), values(3, 5, 19), values(4, 0)
    assert check_on_device(*network_of(build, inputs), gpu_like=gpu_like).kernels == ["product"] * 5


@pytest.mark.slow
def test_vectors(gpu_like):
    def build(row, vector, stack):
        return (
            L.fully_connected(row, values(37, 203), values(37)),
            L.batch_matmul(row, values(203, 21)),
            L.batch_matmul(vector, vector),
            L.batch_matmul(vector, stack),
            L.batch_matmul(stack, vector, transpose_left=True),
            L.fully_connected(stack, values(2, 35), values(2)),
        )

    inputs = values(1, 203), values(203), values(2, 203, 35)
    kernels = check_on_device(*network_of(build, inputs), gpu_like=gpu_like).kernels
    assert kernels == ["thin_product"] * 6


@pytest.mark.slow
def test_transposed_convolution_in_phases(gpu_like):
    def build(x, line):
        convolve = L.transpose_convolution2d
        return (
            convolve(x, values(9, 2, 2, 6), values(9), strides=2),
            convolve(x, values(10, 3, 4, 3), values(10), strides=2, padding=1, output_padding=(1, 0), groups=2),
            convolve(x, values(3, 5, 2, 2), strides=(1, 3), padding="same", dilations=(1, 2), layout="NCHW"),
            L.transpose_convolution1d(line, values(4, 3, 2), values(4), strides=4, dilations=6, padding=5),
        )

    kernels = check_on_device(*network_of(build, [values(2, 5, 4, 6), values(1, 7, 2)]), gpu_like=gpu_like).kernels
    assert kernels.count("transposed") == 1 + 2 + 2 + 3


@pytest.mark.slow
def test_transposed_convolution_without_tiles(gpu_like):
    def build(x, weights):
        infinite = values(2, 3, 3, 8)
        infinite[0, 0, 0, 0] = np.inf
        return (
            L.transpose_convolution2d(x, values(8, 4, 4, 1), values(8), strides=2, padding=1, groups=8),
            L.transpose_convolution2d(x, weights, strides=(3, 2), dilations=2, groups=2, output_shape=(18, 9)),
            L.transpose_convolution2d(x, infinite, strides=2),
        )

    inputs = values(2, 5, 4, 8), values(8, 3, 2, 4)
    assert check_on_device(*network_of(build, inputs), gpu_like=gpu_like).kernels == ["transposed_direct"] * 3


@pytest.mark.slow
def test_float16_fused_between_windows(gpu_like):
    def half(*shape):
        return values(*shape).astype(np.float16)

    def build(x, other):
        left, right = L.split(x, 2, axis=3)
        results = (
            L.fully_connected(left, half(6, 8), half(6)),
            L.transpose_convolution2d(right, half(6, 3, 3, 8), half(6), padding="same"),
            L.batch_matmul(right, half(8, 1)),
        )
        return L.concat([L.relu(results[0] + other), L.relu(results[1] + other), L.relu(results[2])], axis=3)

    kernels = check_on_device(*network_of(build, [half(2, 3, 5, 16), half(5, 6)]), "GpuFsa", gpu_like, 2e-3).kernels
    assert sorted(kernels) == ["product", "thin_product", "transposed"]
