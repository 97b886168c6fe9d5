"""Long sums of float32 agree with float64 arithmetic, on every backend."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import netwright as nw
from netwright import layers as L
from support.cpu import network_of
from support.opencl import Recording

LONG = 60_000


def alike(*shape):
    """Two values only, so that rounding errors do not cancel."""
    return np.random.default_rng(0).choice(np.float32([1.1, 1.7]), shape)


def assert_accurate(backend, cases, rtol=2e-6):
    """`cases` has, by name, an input, what builds the layer, and the same in NumPy."""
    inputs, builders, formulas = zip(*cases.values(), strict=True)
    network, feeds = network_of(lambda *xs: tuple(build(x) for build, x in zip(builders, xs, strict=True)), inputs)
    name, _, gpu_like = backend.partition(",")
    results = network.execute_strategy(Recording([name], bool(gpu_like))).run(feeds).values()
    for case, x, formula, result in zip(cases, inputs, formulas, results, strict=True):
        np.testing.assert_allclose(result, formula(x.astype(np.float64)), rtol=rtol, err_msg=case)


def window_means(x, window, strides=(1, 1)):
    return sliding_window_view(x, window, (1, 2))[:, :: strides[0], :: strides[1]].mean((-2, -1))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def padded(x, value):
    return np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)], constant_values=value)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc", "GpuAcc"])
def test_pooling(backend):
    image, spoiled = alike(1, 302, 301, 3), alike(1, 21, 20, 4)
    spoiled[0, 0, 0, :3], spoiled[0, 5, 5, 2] = (np.nan, np.inf, np.inf), -np.inf
    cases = {
        "global": (image, lambda x: L.average_pooling2d(x, (302, 301)), lambda x: x.mean((1, 2), keepdims=True)),
        "sliding": (image, lambda x: L.average_pooling2d(x, 300, strides=1), lambda x: window_means(x, (300, 300))),
        "L2": (image, lambda x: L.l2_pooling2d(x, 300, strides=1), lambda x: window_means(x * x, (300, 300)) ** 0.5),
        "one row": (
            alike(1, 1, LONG + 1, 9),
            lambda x: L.average_pooling2d(x, (1, LONG), strides=1),
            lambda x: window_means(x, (1, LONG)),
        ),
        "padded": (
            image,
            lambda x: L.average_pooling2d(x, 300, strides=4, padding=2),
            lambda x: (
                window_means(padded(x, 0), (300, 300), (4, 4)) / window_means(padded(x**0, 0), (300, 300), (4, 4))
            ),
        ),
        "padding counted": (
            image,
            lambda x: L.average_pooling2d(x, 300, strides=4, padding=2, count_padding=True),
            lambda x: window_means(padded(x, 0), (300, 300), (4, 4)),
        ),
        "dilated": (
            image,
            lambda x: L.average_pooling2d(x, (151, 101), dilations=(2, 3)),
            lambda x: x[:, ::2, ::3].mean((1, 2), keepdims=True),
        ),
        "not finite": (spoiled, lambda x: L.average_pooling2d(x, 20, strides=1), lambda x: window_means(x, (20, 20))),
    }
    with np.errstate(invalid="ignore"):
        assert_accurate(backend, cases)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "shape", "axis"),
    [
        *itertools.product(["CpuRef", "CpuAcc", "GpuAcc"], [(2, LONG)], [1]),
        *itertools.product(["CpuRef", "CpuAcc"], [(LONG, 3), (4000, 3)], [0]),
        ("GpuAcc, shaped for a GPU", (LONG, 3), 0),
    ],
)
def test_lines(backend, shape, axis):
    line = alike(*shape)
    cases = {
        "sum": (line, lambda x: L.reduce_sum(x, axis), lambda x: x.sum(axis)),
        "mean": (line, lambda x: L.reduce_mean(x, axis), lambda x: x.mean(axis)),
        "softmax": (line, lambda x: L.softmax(x, axis=axis), lambda x: softmax(x, axis)),
        "log softmax": (line, lambda x: L.log_softmax(x, axis=axis), lambda x: np.log(softmax(x, axis))),
        "layer normalization": (
            line,
            lambda x: L.layer_normalization(x, axes=(axis,), epsilon=0),
            lambda x: (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True),
        ),
        "RMS normalization": (
            line,
            lambda x: L.rms_normalization(x, axes=(axis,), epsilon=0),
            lambda x: x / (x * x).mean(axis, keepdims=True) ** 0.5,
        ),
    }
    assert_accurate(backend, cases)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["CpuRef", "GpuAcc"])
def test_layers_that_cpuacc_lacks(backend):
    line = alike(LONG, 3)
    cases = {
        "L2 norm": (line, lambda x: L.reduce_l2_norm(x, 0), lambda x: np.linalg.norm(x, axis=0)),
        "log sum exp": (line, lambda x: L.reduce_log_sum_exp(x, 0), lambda x: np.log(np.exp(x).sum(0))),
        "L2 normalization": (line, lambda x: L.l2_normalization(x, axis=0), lambda x: x / np.linalg.norm(x, axis=0)),
        "instance normalization": (
            alike(1, 300, 300, 2),
            lambda x: L.instance_normalization(x, epsilon=0),
            lambda x: (x - x.mean((1, 2))) / x.std((1, 2)),
        ),
        "antialiased resize": (
            np.full((1, LONG, 1, 1), 1.1, np.float32),
            lambda x: L.resize(x, (1, 1), method="bilinear", antialias=True, exclude_outside=True),
            lambda x: x[:, :1],
        ),
        "local response": (
            alike(1, 1, 1, 2000),
            lambda x: L.local_response_normalization(x, size=4001, alpha=1, beta=1, k=0),
            lambda x: x / (x * x).sum(),
        ),
    }
    assert_accurate(backend, cases)


def test_layers_that_only_the_reference_runs():
    line = alike(LONG, 3)
    cases = {
        "cumulative": (line, lambda x: L.cumulative_sum(x, 0), lambda x: x.cumsum(0)),
        "einsum": (line, lambda x: L.einsum("ij,j->j", x, np.float32([1, 2, 4])), lambda x: x.sum(0) * [1, 2, 4]),
        "segments": (
            line,
            lambda x: L.segment_reduce(x, np.arange(LONG) % 2, operation="sum"),
            lambda x: x.reshape(-1, 2, 3).sum(0),
        ),
        "region": (
            alike(1, 256, 256, 2),
            lambda x: L.roi_align(x, np.float32([[0, 0, 256, 256]]), np.int64([0]), size=(1, 1), half_pixel=True),
            lambda x: x.mean((1, 2), keepdims=True),
        ),
    }
    assert_accurate("CpuRef", cases)


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_a_quantized_average_in_other_steps(backend):
    network, stored = nw.INetwork(), np.full((1, 1500, 1500, 1), 201, np.uint8)
    x = network.add_input("x", nw.TensorInfo(stored.shape, "uint8", nw.Quantization(0.1)))
    network.add_output("y", L.average_pooling2d(x, 1500, requantize=nw.Requantization(nw.Quantization(0.3))))
    assert nw.compile(network, [backend]).run({"x": stored})["y"].item() == 67


def test_a_sum_of_bytes_beyond_32_bits():
    network, stored = nw.INetwork(), np.full((1, 3000, 3000, 1), 250, np.uint8)
    x = network.add_input("x", nw.TensorInfo(stored.shape, "uint8", nw.Quantization(0.1)))
    network.add_output("y", L.average_pooling2d(x, 3000))
    assert nw.compile(network).run({"x": stored})["y"].item() == 250
