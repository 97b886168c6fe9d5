"""The default rules and CpuAcc's fusions keep results that exact arithmetic, NaN or the sign of a zero decides."""

import itertools

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, start, types

WHOLE = np.arange(1000)
ROUNDER = 1.5 * 2**23


@pytest.fixture(params=[["CpuRef"], ["CpuAcc", "CpuRef"]], ids=["CpuRef", "CpuAcc"])
def computed(request):
    def compute(build, values, data_type="float32"):
        feed = np.asarray(values, data_type)
        network, x = start(*feed.shape, data_type=data_type)
        network.add_output("y", build(x))
        return nw.compile(network, request.param).run({"x": feed})["y"]

    return compute


@pytest.mark.parametrize(("a", "b"), [(7, 12), (13, 11), (21, 10), (59, 100), (0.5, 49)])
def test_index_arithmetic_stays_exact(computed, a, b):
    np.testing.assert_array_equal(computed(lambda i: L.floor(i * a / b), WHOLE), WHOLE * a // b)


def test_two_subtractions_keep_their_digits(computed):
    assert computed(lambda t: t - 1.69e9 - 10000030.0, [1.7e9]) == np.float32(1.7e9) - np.float32(1.69e9) - 10000030


def test_merged_factors_give_the_same_bits(computed):
    values = np.float32([*normal(61), 3e38, np.inf, np.nan])
    for (first, a), (second, b) in itertools.product([("multiply", 4), ("divide", 3), ("divide", -0.5)], repeat=2):
        with np.errstate(over="ignore"):
            expected = getattr(np, second)(getattr(np, first)(values, a), b)
        result = computed(lambda x: getattr(L, second)(getattr(L, first)(x, a), b), values)  # noqa: B023
        np.testing.assert_array_equal(result, expected)


def test_a_sum_with_whole_weights_is_divided_exactly(computed):
    result = computed(lambda i: L.floor(L.fully_connected(i, np.float32([[13]])) / 11), WHOLE[:, None])
    np.testing.assert_array_equal(result[:, 0], WHOLE * 13 // 11)


def test_a_large_mean_is_subtracted_from_an_exact_sum_before_it_is_scaled(computed):
    def build(t):
        mean, variance, beta, gamma = np.float32([[2**30], [9], [0], [1]])
        return L.apply(L.BatchNormalizationDescriptor(), L.fully_connected(t, [[1.0]]), mean, variance, beta, gamma)

    np.testing.assert_allclose(computed(build, [[2**30 + 128]]), 128 / 3, rtol=1e-3)


def test_whole_weights_still_take_what_keeps_them_exact():
    network, x = start(2, 3)
    network.add_output("y", (L.fully_connected(x, np.ones((2, 3))) * 3 + 1) / 4)
    assert types(nw.optimize(network)) == ["FullyConnected"]


@pytest.mark.parametrize(("data_type", "rounder"), [("float32", ROUNDER), ("float16", 1536)])
def test_adding_and_subtracting_a_large_number_still_rounds(computed, data_type, rounder):
    result = computed(lambda x: L.fully_connected(x, [[1.1]], [0.3]) + rounder - rounder, [[1], [3], [-2]], data_type)
    assert result.ravel().tolist() == [1, 4, -2]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: 1 / (x + 0), np.inf),
        (lambda x: L.atan2(L.transpose(x + 0, (1, 0)) * 2, x - 1), np.pi),
        (lambda x: L.activation(x, "linear") ** -1, np.inf),
        (lambda x: 1 / (L.fully_connected(x + 1, [[0.3]], [-0.3]) * -2), -np.inf),
    ],
)
def test_the_sign_of_a_zero_stays_where_it_shows(computed, build, expected):
    assert computed(build, [[-0.0]]) == np.float32(expected)


def test_a_clamp_far_from_zero_or_of_another_height_is_no_hard_sigmoid(computed):
    steps = np.arange(7)
    np.testing.assert_allclose(computed(lambda x: L.relu6(x - 1e6) / 6, 1e6 + steps), steps / 6, rtol=1e-6)
    result = computed(lambda x: L.bounded_relu(x, 0, 255) / 255, WHOLE[:256])
    np.testing.assert_array_equal(result, np.float32(WHOLE[:256]) / 255)


def test_the_scale_of_a_normalization_does_not_overflow(computed):
    def build(x):
        return x * L.rsqrt(L.reduce_mean(x * x, -1, keep_dims=True)) * 300 * np.float16([1, 1, 1, 400])

    np.testing.assert_allclose(computed(build, [2, 0, 0, 0.125], "float16"), [600, 0, 0, 15000], rtol=1e-2)


def test_a_product_is_rounded_before_it_is_subtracted(computed):
    values = normal(64)
    assert not computed(lambda x: L.sqrt(x * values - values * values), values).any()


@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_junk_stays_in_its_window_through_an_inverted_residual_block(computed, junk):
    def build(x):
        expanded = L.convolution2d(x, normal(32, 1, 1, 8), normal(32))
        return L.convolution2d(L.depthwise_convolution2d(expanded, normal(1, 3, 3, 32), padding=1), normal(8, 1, 1, 32))

    image, spoiled = normal(1, 12, 12, 8), np.zeros((1, 12, 12, 8), bool)
    image[0, 5, 0, 1], spoiled[0, 4:7, :2] = junk, True
    np.testing.assert_array_equal(~np.isfinite(computed(build, image)), spoiled)


def test_clamps_keep_integers_that_no_float_holds(computed):
    values = [2**62 + 1, -(2**62) - 1, 2**53 + 1, 0]
    result = computed(lambda x: L.maximum(L.maximum(x, -3), 1), values, "int64")
    assert result.tolist() == [max(each, 1) for each in values]
