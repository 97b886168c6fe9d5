"""Elementwise layers, casts and logic on the OpenCL backends."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import network_of
from support.opencl import Recording, check_on_device

SPECIAL = [0, -0.0, 0.1, -0.1, 0.5, 1, -1, 2, -2, 2.5, -3, 7, 33, 1e-8, -1e-8, 80, 12345.678, np.inf, -np.inf, np.nan]
FLOATS = np.array(SPECIAL, np.float32)
BUILT_IN = ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]


def each_element_agrees(build, *inputs, **options):
    network, feeds = network_of(build, inputs)
    expected = nw.compile(network, ["CpuRef"], optimize=False).run(feeds)
    for name, result in network.execute_strategy(Recording(["GpuAcc"], **options)).run(feeds).items():
        np.testing.assert_allclose(result, expected[name], rtol=4e-6, atol=1e-37, err_msg=name, strict=True)


def exact(build, *inputs, **options):
    return check_on_device(*network_of(build, inputs), tolerance=0, **options)


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, low + 1, high, high - 1, high // 3, 0, 1, 2, 7, 8, 31, 32, 63, 64, -3 if low else 3], dtype)


@pytest.mark.slow
def test_built_in_functions():
    each_element_agrees(lambda x: tuple(L.elementwise_unary(x, name) for name in BUILT_IN), np.tile(FLOATS, 2))


@pytest.mark.slow
@pytest.mark.parametrize("count", [19, 40])
def test_powers_remainders_and_quotients_of_every_pair(count):
    def build(x, y):
        names = "power", "atan2", "fmod", "mod", "floor_divide"
        return (*(L.elementwise_binary(x, y, name) for name in names), L.elementwise_binary(y, 41.0, "power"))

    each_element_agrees(build, FLOATS[:, None], np.resize(FLOATS[::-1], count))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gpufsa_chains_built_in_functions_and_goes_on_from_cast_and_where(dtype):
    def build(x, mask):
        chain = L.elementwise_binary(L.cos(x) + 2, L.relu(x), "power")
        return chain, (1 - L.cast(mask, dtype)) * x, L.sin(L.where(mask, x, 0.5))

    x = np.linspace(-2, 2, 3 * 37, dtype=dtype).reshape(3, 37)
    executor = check_on_device(*network_of(build, [x, x[::-1] * 7 % 2 > 1]), "GpuFsa", gpu_like=True)
    assert sorted(executor.kernels) == ["elementwise", "typed", "typed"]


def test_casts_of_floats():
    def build(x, halves, large):
        fitting = [L.cast(x, kind) for kind in (np.int8, np.uint8, np.int32, np.int64)]
        unsigned = [L.cast(large, kind) for kind in (np.uint64, np.float16)]
        return *fitting, *unsigned, L.cast(halves, np.float32), L.cast(halves, np.bool_)

    x = np.linspace(-300.5, 300.5, 37, dtype=np.float32)
    large = np.array([0.9, 2049, 2051, 65519, 65520, 3e9, 1e19], np.float32)
    each_element_agrees(build, x, FLOATS.astype(np.float16), large)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "gpu_like"), [(np.int8, False), (np.uint16, True), (np.int64, True)])
def test_integers_wrap(dtype, gpu_like):
    def build(x, y):
        pairs = x + y, x - y, x * y, L.maximum(x, y), L.minimum(x, y), L.shift_left(x, y), L.shift_right(x, y)
        singles = [L.elementwise_unary(y, name) for name in ("absolute", "negative", "sign", "bitwise_not")]
        casts = [L.cast(y, kind) for kind in (np.int16, np.uint64, np.float32, np.bool_)]
        return L.concat([*pairs, L.bitwise_xor(x, y)], -1), *singles, *casts

    exact(build, extremes(dtype)[:, None], np.resize(extremes(dtype), 35), gpu_like=gpu_like)


@pytest.mark.slow
@pytest.mark.parametrize("values", [FLOATS.astype(np.float16), extremes(np.uint64)], ids=["float16", "uint64"])
def test_comparisons_logic_and_where(values):
    def build(x, whole):
        y = L.split(whole, [1, 35], -1)[1]
        flags = [compare(x, y) for compare in (L.equal, L.not_equal, L.greater, L.greater_equal, L.less, L.less_equal)]
        joined = [connect(flags[3], flags[5]) for connect in (L.logical_and, L.logical_or, L.logical_xor)]
        tests = [L.elementwise_unary(y, name) for name in ("is_nan", "is_inf") if values.dtype.kind == "f"]
        return L.concat([*flags, *joined, *tests, L.logical_not(flags[0])], -1), L.where(flags[2], x, y)

    exact(build, values[:, None], np.resize(values, (len(values), 36)))


@pytest.mark.parametrize(
    ("build", "dtype", "reason"),
    [(lambda x: x // x, np.int32, "no formula for floor_divide on int32"), (L.sin, np.float64, "float64")],
)
def test_the_rest_is_refused_with_a_reason(build, dtype, reason):
    network, _ = network_of(build, [np.ones(3, dtype)])
    with pytest.raises(nw.NetwrightError, match=reason):
        network.execute_strategy(Recording(["GpuAcc"]))
