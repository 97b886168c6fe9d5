"""CpuAcc's 8-bit kernels take their sizes at run time, and give CpuRef's bytes at each."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core import Quantization, Requantization, Rounding
from support.cpu import check_sizes
from support.quantized import ROUNDINGS, TARGETS, grid, stored, weighted

CHANCES = Requantization(Quantization(2**-8, -128), rounding=Rounding.FIXED_POINT)


def exact(build, *shapes, dtype="uint8", target=0, **limits):
    options = dict(TARGETS[target])
    infos, at_end = [nw.TensorInfo(shape, dtype) for shape in shapes], options.pop("at_end", True)
    return check_sizes(build, *infos, rtol=0, atol=0, at_end=at_end, options=options, **limits)


def on_cpu_acc(build, shape, dtype):
    """A function that runs a layer on CpuAcc alone, having checked that CpuRef gives the same."""
    network = nw.INetwork()
    network.add_output("y", build(network.add_input("x", nw.TensorInfo(shape, dtype))))
    fast, reference = (nw.compile(network, [backend], optimize=False) for backend in ("CpuAcc", "CpuRef"))

    def run(x):
        result = fast.run({"x": x})["y"]
        np.testing.assert_array_equal(result, reference.run({"x": x})["y"], strict=True)
        return result

    return run


SUMS = [
    (L.convolution2d, ("n", "h", "w", 19), (21, 1, 1, 19), {}),
    (L.convolution2d, ("n", "h", "w", 3), (8, 3, 3, 3), {"strides": 2, "padding": "same"}),
    (L.convolution2d, (2, "h", "w", 6), (10, 2, 3, 3), {"groups": 2, "dilations": (1, 2), "padding": ((3, 0), (1, 4))}),
    (L.convolution2d, (1, 5, "h", "w"), (4, 5, 1, 1), {"strides": 2, "layout": "NCHW"}),
    (L.convolution2d, (1, "h", "w", 4), (3, 1, 1, 4), {"strides": 9, "padding": ((2, 2), (2, 2))}),
    (L.convolution2d, ("n", 5, 7, 3), (8, 3, 3, 3), {"padding": "same"}),
    (L.convolution2d, ("n", "h", "w", 200), (530, 1, 1, 200), {}),
    (L.depthwise_convolution2d, ("n", "h", "w", 21), (1, 3, 3, 21), {"padding": "same"}),
    (L.depthwise_convolution2d, (1, "h", "w", 131), (1, 5, 2, 131), {"strides": 2, "padding": ((3, 2), (3, 0))}),
    (L.depthwise_convolution2d, (1, 7, "w", 5), (1, 3, 3, 5), {"dilations": 2, "padding": "same"}),
    (L.depthwise_convolution2d, ("n", "h", 6, 5), (1, 3, 3, 5), {"strides": 2, "padding": "same_lower"}),
    (L.depthwise_convolution2d, (1, "h", "w", 3), (1, 3, 3, 6), {}),
    (L.fully_connected, ("n", "w", 301), (259, 301), {}),
    (L.fully_connected, ("h", 1), (5, 1), {}),
]


def limits_of(*shapes):
    limits = {"n": 3, "h": 17, "w": 23, "a": 2, "b": 2, "length": 9000}
    return {size: limits[size] for shape in shapes for size in shape if isinstance(size, str)}


@pytest.mark.slow_except_every(7)
@pytest.mark.parametrize("case", range(len(SUMS)))
def test_weighted_sums(case):
    layer, shape, weights, options = SUMS[case]
    weights, scales = stored([np.int8, np.uint8][case // 2 % 2], *weights), [0.003, 2**-8, 0.0007]

    def build(x):
        return weighted(layer, x, weights, scales, ROUNDINGS[case % 4], **options)

    exact(build, shape, dtype=["int8", "uint8"][case % 2], target=case % 3, **limits_of(shape))


@pytest.mark.slow
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_an_image_of_only_padding_gives_the_bias(rounding):
    weights, bias = np.ones((40, 1, 1, 1), np.int8), np.arange(-20, 20, dtype=np.int32)
    exact(lambda x: weighted(L.convolution2d, x, weights, [0.25], rounding, bias, padding=1), (1, "h", 1, 1), h=2)


BINARIES = [
    ("add", ("n", "length"), ("n", "length")),
    ("subtract", ("n", "h", 1, 21), ("w", 1)),
    ("multiply", ("n", "h", "w", 19), ("n", 1, 1, 19)),
    ("subtract", ("h", "a"), ("b",)),
    ("add", ("a", "b"), (2, 37)),
    ("multiply", ("a", "w"), ("b", "w")),
]


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("case", range(len(BINARIES)))
def test_arithmetic(case):
    operation, *shapes = BINARIES[case]

    def build(a, b):
        a, b = L.reinterpret(a, grid(np.uint8, 0.125, 130)), L.reinterpret(b, grid(np.uint8, 0.07, 90))
        requantize = Requantization(grid(np.uint8, 0.25, 140), rounding=ROUNDINGS[case % 4])
        return L.elementwise_binary(a, b, operation, requantize=requantize)

    exact(build, *shapes, target=case % 3, count=20, **limits_of(*shapes))


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("target", range(3))
def test_conversions_functions_and_concat(target):
    def build(real):
        x = L.quantize(real, Quantization(0.02, -3), rounding=ROUNDINGS[target])
        other, sigmoid = L.quantize(x, Quantization(0.03, 9)), L.activation(x, "sigmoid", requantize=CHANCES)
        joined = L.apply(L.OriginsDescriptor(axis=1, requantize=Requantization(Quantization(0.03, 9))), x, other)
        return L.dequantize(other), L.relu(x), sigmoid, joined

    exact(build, ("n", "length"), dtype="float32", target=target, n=2, length=9000)


@pytest.mark.parametrize("rounding", ROUNDINGS[:3])
def test_concat_requantizes_beside_an_input_that_may_be_empty(rounding):
    def build(a, b):
        parts = L.reinterpret(a, Quantization(0.25, 7)), L.reinterpret(b, Quantization(0.45, 130))
        requantize = Requantization(Quantization(0.1, 100), rounding=rounding)
        return L.apply(L.OriginsDescriptor(axis=0, requantize=requantize), *parts)

    exact(build, ("h", 99), ("w", 99), h=9, w=9)


@pytest.mark.slow
@pytest.mark.parametrize("turn", range(3))
def test_pooling(turn):
    dtype = [np.int8, np.uint8][turn % 2]
    same, other = (Requantization(grid(dtype, *each), rounding=ROUNDINGS[turn]) for each in ((0.1, 77), (0.07, 60)))

    def build(plain):
        x, padding = L.reinterpret(plain, grid(dtype, 0.1, 77)), ((1, 3), (1, 2))
        return (
            L.pooling2d(x, "max", 3, strides=2, padding=padding, ceil_mode=True),
            L.pooling2d(x, "average", 3, strides=2, padding="same", requantize=same),
            L.pooling2d(x, "average", (3, 2), padding=padding, count_padding=True, requantize=other),
        )

    exact(build, ("n", "h", "w", 35), dtype=dtype, target=turn, n=2, h=9, w=9)


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("turn", range(4))
def test_means(turn):
    dtype = [np.int8, np.uint8][turn % 2]

    def build(plain):
        x = L.reinterpret(plain, grid(dtype, 0.125, 120))
        return tuple(
            L.reduce(x, "mean", axes, requantize=Requantization(grid(dtype, scale, 130), rounding=ROUNDINGS[turn]))
            for axes, scale in (((1, 2), 0.125), (1, 0.25), ((2, 3), 0.007), (3, 0.1), ((0, 1, 2), 1e-9))
        )

    exact(build, ("n", "h", "w", 11), dtype=dtype, target=turn % 3, n=2, h=6, w=9)


@pytest.mark.slow
@pytest.mark.parametrize("size", ["length", 9_000_000])
@pytest.mark.parametrize("rounding", [Rounding.FIXED_POINT, Rounding.HALF_EVEN])
def test_a_mean_whose_sum_leaves_32_bits(rounding, size):
    """CpuRef saturates the sum in fixed point, at 2 ** 31 steps."""
    requantize = Requantization(Quantization(0.1, 0), rounding=rounding)
    run = on_cpu_acc(
        lambda x: L.reduce(L.reinterpret(x, Quantization(0.1, 0)), "mean", 0, requantize=requantize), (size,), "uint8"
    )
    x = np.tile(np.uint8([255, 251, 247]), 3_000_000)
    assert run(x) == (round(2**31 / len(x)) if rounding.is_fixed_point else 251)


@pytest.mark.slow
def test_a_long_mean_keeps_its_tie():
    """Added one by one in float64, these come to just under 64.5 steps."""
    tenths = Quantization(0.1, 0)
    away = Requantization(tenths, rounding=Rounding.HALF_AWAY)
    run = on_cpu_acc(lambda x: L.reduce(L.reinterpret(x, tenths), "mean", 0, requantize=away), ("n", 2), "uint8")
    assert run(np.tile(np.uint8([[128, 1], [1, 128]]), (6_000_000, 1))).tolist() == [65, 65]


@pytest.mark.parametrize(("shape", "axis"), [(("n", "w"), 1), (("n", "h", "w"), 1)])
def test_softmax(shape, axis):
    def build(x):
        return L.softmax(L.reinterpret(x, Quantization(0.02, 5)), axis, requantize=CHANCES)

    exact(build, shape, dtype="int8", **limits_of(shape))


def test_a_softmax_whose_sum_leaves_32_bits():
    run = on_cpu_acc(lambda x: L.softmax(L.reinterpret(x, Quantization(0.2, 5)), requantize=CHANCES), ("n",), "int8")
    for size in (8191, 8192, 8193, 70_000):
        x = np.full(size, -100, np.int8)
        assert np.all(run(x) == -128)
        x[:2] = 100
        assert run(x)[:3].tolist() == [0, 0, -128]
