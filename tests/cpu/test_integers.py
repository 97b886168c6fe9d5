"""CpuAcc's 8-bit kernels give the same bytes as CpuRef, on every width and instruction set."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu import Target, assembly
from netwright.backends.cpu.kernels.integer.convolution import IntegerConvolution
from netwright.backends.cpu.kernels.integer.requantization import Encoding, Requantizer
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.backends.reference.base import RefWorkloadFactory
from netwright.core import Quantization, Requantization, Rounding
from netwright.core.runtime import backend
from support.cpu import check, network_of
from support.quantized import ROUNDINGS, TARGETS, grid, stored, weighted


def exact(build, *inputs, **options):
    return check(build, *inputs, rtol=0, atol=0, **options)


SUMS = [
    (L.convolution2d, (2, 5, 7, 19), (21, 1, 1, 19), {}),
    (L.convolution2d, (1, 9, 11, 3), (8, 3, 3, 3), {"strides": 2, "padding": "same"}),
    (L.convolution2d, (2, 6, 7, 6), (10, 2, 3, 3), {"groups": 2, "dilations": (1, 2), "padding": ((3, 0), (1, 4))}),
    (L.convolution2d, (1, 5, 6, 7), (4, 5, 1, 1), {"strides": 2, "layout": "NCHW"}),
    (L.convolution2d, (1, 1, 1, 4), (3, 1, 1, 4), {"strides": 9, "padding": ((2, 2), (2, 2))}),
    (L.depthwise_convolution2d, (2, 17, 7, 21), (1, 3, 3, 21), {"padding": "same"}),
    (L.depthwise_convolution2d, (1, 8, 9, 131), (1, 5, 2, 131), {"strides": 2, "padding": ((1, 2), (3, 0))}),
    (L.depthwise_convolution2d, (1, 7, 7, 5), (1, 3, 3, 5), {"dilations": 2, "padding": "same"}),
    (L.depthwise_convolution2d, (1, 4, 4, 3), (1, 3, 3, 6), {}),
    (L.fully_connected, (1, 301), (259, 301), {}),
    (L.fully_connected, (2, 3, 1), (5, 1), {}),
]


@pytest.mark.slow_except_every(11)
@pytest.mark.parametrize("target", range(3))
@pytest.mark.parametrize("case", range(len(SUMS)))
def test_weighted_sums(case, target):
    (layer, shape, weights, options), turn = SUMS[case], case + target
    x, weights = stored([np.int8, np.uint8][turn % 2], *shape), stored([np.int8, np.uint8][turn // 2 % 2], *weights)
    scales = np.array([0.003, 2**-8, 0.0007])
    exact(lambda x: weighted(layer, x, weights, scales, ROUNDINGS[turn % 4], **options), x, **TARGETS[target])


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("target", range(3))
@pytest.mark.parametrize(
    ("taps", "options"),
    [
        ((5, 5), {"padding": 2}),
        ((3, 3), {"strides": 2, "padding": "same"}),
        ((2, 9), {"strides": (1, 3), "dilations": (2, 1), "padding": ((0, 3), (10, 1))}),
        ((3, 1), {}),
    ],
)
def test_depthwise_taps_in_fours(taps, options, target):
    x, weights = stored([np.int8, np.uint8][(taps[0] + target) % 2], 2, 9, 14, 53), stored(np.int8, 1, *taps, 53)
    layer, rounding = L.depthwise_convolution2d, ROUNDINGS[(taps[1] + target) % 4]
    exact(lambda x: weighted(layer, x, weights, [0.003, 0.001], rounding, **options), x, **TARGETS[target])


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_results_saturate_and_are_clamped_in_order(dtype, target):
    def build(x):
        y = [weighted(L.fully_connected, x, weights, [1e9, 0.5, 0.01], Rounding.HALF_EVEN) for weights in matrices]
        return y[0], L.bounded_relu(y[1], -7, 20), L.bounded_relu(y[2], 20, 90)

    matrices = [stored(np.int8, outputs, 1) for outputs in (64, 45, 27)]
    exact(build, np.arange(256, dtype=np.uint8).view(dtype).reshape(256, 1), **target)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_ties_and_extreme_multipliers(rounding, target):
    x = np.arange(256, dtype=np.uint8).reshape(256, 1)
    scales, ones = [0.5, 0.25, 0.125, 0.375, 0.75, 1, 1.5, 3, 1e-7, 1e-12], np.ones((10, 1), np.int8)
    bias = np.array([0] * 8 + [-(2**30), 2**30], np.int32)

    def build(x):
        full, small = (weighted(L.fully_connected, x, ones, each, rounding, bias) for each in (scales, [2**-3]))
        return full, small, L.relu(weighted(L.fully_connected, x, ones, scales, rounding, bias))

    exact(build, x, **target)


def test_the_largest_products_do_not_saturate():
    x, weights = np.full((3, 512), 255, np.uint8), np.tile(np.array([[-128], [127]], np.int8), 512)
    exact(lambda x: weighted(L.fully_connected, x, weights, [1e-5], Rounding.FIXED_POINT), x)


def test_a_clamp_is_fused_unless_another_layer_reads_its_input():
    def build(x):
        return weighted(L.fully_connected, x, stored(np.int8, 9, 4), [0.01], Rounding.FIXED_POINT)

    x = stored(np.int8, 30, 4)
    assert "Activation" not in exact(lambda x: L.activation(build(x), "bounded_relu", -7, 20), x)
    assert "Activation" in exact(lambda x: (y := build(x), L.relu(y)), x)


def test_another_backend_keeps_its_clamp(monkeypatch):
    class Clamps(nw.IWorkloadFactory):
        backend_id, workloads = nw.BackendId("Clamps"), nw.WorkloadRegistry()

    Clamps.workloads.register(L.ActivationDescriptor)(RefWorkloadFactory.workloads.find(L.ActivationDescriptor))
    monkeypatch.setitem(backend._backends, Clamps.backend_id, Clamps)
    x, weights = stored(np.int8, 30, 4), stored(np.int8, 9, 4)
    ran = exact(
        lambda x: L.relu(weighted(L.fully_connected, x, weights, [0.01], Rounding.FIXED_POINT)),
        x,
        backends=("Clamps", "CpuAcc"),
    )
    assert "Activation" in ran


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("rounding", ROUNDINGS[:3])
@pytest.mark.parametrize(
    ("operation", "left", "right"),
    [
        ("add", (3, 1500), (3, 1500)),
        ("subtract", (9, 1, 21), (7, 1)),
        ("multiply", (5, 7, 19), (19,)),
        ("add", (), ()),
    ],
)
def test_arithmetic(operation, left, right, rounding):
    def build(a, b):
        a, b = L.reinterpret(a, grid(np.uint8, 0.125, 130)), L.reinterpret(b, grid(np.uint8, 0.07, 90))
        requantize = Requantization(grid(np.uint8, 0.25, 140), rounding=rounding)
        return L.elementwise_binary(a, b, operation, requantize=requantize)

    exact(build, stored(np.uint8, *left), stored(np.uint8, *right, seed=1), **TARGETS[ROUNDINGS.index(rounding)])


@pytest.mark.slow
@pytest.mark.parametrize("rounding", ROUNDINGS[:3])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_pooling_and_mean(dtype, rounding):
    def build(plain):
        x = L.reinterpret(plain, grid(dtype, 0.1, 77))
        same, other = (Requantization(grid(dtype, *each), rounding=rounding) for each in ((0.1, 77), (0.07, 60)))
        padding = (1, 3), (1, 0)
        return (
            L.pooling2d(plain, "max", 3, strides=2, padding=padding),
            L.pooling2d(x, "max", 2, padding=padding),
            L.pooling2d(x, "average", 2, padding=padding, requantize=same),
            L.pooling2d(x, "average", (3, 2), padding=padding, count_padding=True, requantize=other),
            L.reduce(x, "mean", (1, 2), requantize=other),
            L.reduce(x, "mean", 2, requantize=same),
        )

    exact(build, stored(dtype, 2, 5, 6, 35), **TARGETS[ROUNDINGS.index(rounding)])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rounding", ROUNDINGS[:3])
def test_conversions_and_functions(rounding, target):
    ties = np.arange(-600, 600, dtype=np.float32) / 8
    reals = np.concatenate([ties, np.nextafter(ties, 0), np.float32([np.nan, np.inf, -np.inf, 1e30, 0])])

    def build(real):
        x = L.quantize(real, Quantization(0.25, -3), rounding=rounding)
        chances = Requantization(Quantization(2**-8, -128), rounding=rounding)
        other = L.quantize(x, Quantization(0.3, 99), "uint8", rounding=rounding)
        return x, other, L.dequantize(other), L.relu(x), L.activation(x, "sigmoid", requantize=chances)

    exact(build, reals, **target)


@pytest.mark.parametrize(("shape", "axis", "scale"), [((300, 3), -1, 0.02), ((2, 1001), 1, 0.1), ((4, 12, 5), 1, 0.4)])
def test_softmax(shape, axis, scale):
    chances = Requantization(Quantization(2**-8, -128), rounding=Rounding.FIXED_POINT)
    x = stored(np.int8, *shape)
    exact(lambda x: L.softmax(L.reinterpret(x, Quantization(scale, 5)), axis, requantize=chances), x)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_dead_channels_with_a_saturated_bias(rounding):
    bias, weights = np.array([-(2**31), 2**31 - 1, 2**31 - 1, 5], np.int32), stored(np.int8, 4, 40)
    scales = [4e-15, 2e-10, 1e-13, 0.002]
    exact(lambda x: weighted(L.fully_connected, x, weights, scales, rounding, bias), stored(np.uint8, 9, 40))


@pytest.mark.parametrize("rounding", ROUNDINGS[:3])
@pytest.mark.parametrize("axis", [0, 1])
def test_concat_requantizes(axis, rounding):
    def build(x):
        parts = [L.reinterpret(x, Quantization(*each)) for each in ((0.25, 7), (0.5, 100), (0.3, 200))]
        requantize = Requantization(Quantization(0.5, 100), rounding=rounding)
        return L.apply(L.OriginsDescriptor(axis=axis, requantize=requantize), *parts)

    exact(build, np.arange(256, dtype=np.uint8).reshape(8, 32))


def test_sums_that_could_overflow_are_refused():
    bias, weights = np.array([2**31 - 9], np.int32), np.ones((1, 4), np.int8)
    network, _ = network_of(
        lambda x: weighted(L.fully_connected, x, weights, [1e-8], Rounding.FIXED_POINT, bias), [stored(np.int8, 2, 4)]
    )
    assert "could overflow 32 bits" in str(nw.compile(network, optimize=False).refusals)


@pytest.mark.parametrize(
    ("lanes", "triple", "features", "instruction"),
    [
        (4, "x86_64-linux-gnu", "+sse2", "pmaddwd"),
        (8, "x86_64-linux-gnu", "+sse2,+avx2,+avxvnni", "vpdpbusd"),
        (16, "x86_64-linux-gnu", "+sse2,+avx2,+avx512f,+avx512vl,+avx512bw,+avx512vnni", "vpdpbusd"),
        (4, "aarch64-linux-gnu", "+neon", "smlal"),
        (4, "aarch64-linux-gnu", "+neon,+dotprod", "sdot"),
    ],
)
def test_each_instruction_set_uses_its_own_products(lanes, triple, features, instruction):
    byte, point = Encoding.of(nw.TensorInfo((), "int8")), Axis(size=1, count=1)
    kernel = IntegerConvolution(
        Window(12, point, point, 32), 1, byte, Requantizer(byte, 32, Rounding.FIXED_POINT, False)
    )
    assert instruction in assembly(kernel, Target(lanes=lanes, registers=32, triple=triple, features=features))
