import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netwright as nw
from netwright import layers as L
from support.cpu import WIDTHS, check, network_of, values

IMAGE = values(2, 5, 6, 7)


def convolve(x, seed=0):
    return L.convolution2d(x, values(5, 5, 3, 3, seed=seed) / 6, values(5), padding=1, layout="NCHW")


@pytest.mark.slow
@pytest.mark.parametrize("lanes", WIDTHS)
def test_a_residual_network_stays_channels_last_and_fuses(lanes):
    def build(x):
        x = L.max_pooling2d(L.relu(convolve(x)), 2, layout="NCHW")
        x = L.relu(x + convolve(L.relu6(convolve(x, 1)), 2))
        return L.tanh(L.fully_connected(L.global_average_pooling2d(x, layout="NCHW"), values(3, 5)))

    ran = check(build, IMAGE, lanes=lanes)
    assert ran == ["Transpose", "Fused", "Pooling2d", "Fused", "Fused", "Reduce", "Fused"]


def test_squeeze_and_excite_needs_no_transpose_inside():
    def build(x):
        x = convolve(x)
        return convolve(x * L.sigmoid(convolve(L.reduce_mean(x, (-1, -2), keep_dims=True))) + values(5, 1, 1))

    ran = check(build, IMAGE)
    assert ran.count("Transpose") == 2


def test_branches_share_the_transpose_of_their_input():
    assert check(lambda x: convolve(x) - convolve(x, 1), IMAGE) == [
        "Transpose",
        "Fused",
        "Fused",
        "Transpose",
    ]


def test_a_users_transposes_cancel_ours():
    ran = check(lambda x: L.transpose(convolve(L.transpose(x, (0, 3, 1, 2))), (0, 2, 3, 1)), values(1, 4, 4, 5))
    assert ran == ["Fused"]


def test_a_result_that_is_an_output_is_not_fused_away():
    assert "Activation" in check(lambda x: (y := convolve(x), L.relu(y)), IMAGE)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(), (1,), (7,), (6, 1), (5, 1, 1), (2, 5, 6, 7), (2, 1, 1, 1), (3, 1, 1, 1, 1)])
def test_operands_of_any_shape_on_either_side(shape):
    check(lambda x, y: (y - convolve(x), convolve(x, 1) - values(*shape)), IMAGE, values(*shape))


def test_other_backends_layers_are_left_alone():
    def build(x):
        return convolve(L.relu(L.atan2(L.absolute(convolve(x)), 1.5)))

    assert check(build, IMAGE, backends=["CpuAcc", "CpuRef"]) == [
        *("Transpose", "Fused", "Transpose", "ElementwiseBinary"),
        *("Activation", "Transpose", "Fused", "Transpose"),
    ]


STEPS = [
    lambda x, y: convolve(x),
    lambda x, y: convolve(x, 1) + y,
    lambda x, y: L.depthwise_convolution2d(x, values(1, 3, 3, 5) / 3, padding="same", layout="NCHW"),
    lambda x, y: L.average_pooling2d(x, 3, strides=1, padding="same", layout="NCHW"),
    lambda x, y: L.fully_connected(x, values(7, 7) / 3),
    lambda x, y: L.hard_swish(x),
    lambda x, y: L.maximum(x, y),
    lambda x, y: x - y,
    lambda x, y: x - L.reduce_mean(y, (2, 3), keep_dims=True),
    lambda x, y: L.atan2(L.absolute(x), 0.9),
]


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 2), st.integers(1, 4)), min_size=3, max_size=9))
def test_random_graphs(steps):
    def build(x):
        tensors = [x] * 4
        for step, first, second in steps:
            tensors.append(step(tensors[-first], tensors[-second]))
        return tensors[-1], tensors[-3]

    check(build, IMAGE, backends=["CpuAcc", "CpuRef"])


@pytest.mark.parametrize(
    ("build", "dtype", "reason"),
    [
        (L.relu, np.float64, "only in float32, and 'x0' is float64"),
        (L.asin, np.float32, "no formula for asin"),
        (lambda x: L.reduce(x, "product"), np.float32, "max or min, not to the product"),
        (lambda x: L.transpose_convolution2d(x, x), np.float32, "weights are not constant"),
    ],
)
def test_refusals_say_why(build, dtype, reason):
    with pytest.raises(nw.UnsupportedError, match=reason):
        nw.compile(network_of(build, [IMAGE.astype(dtype)])[0], backends=["CpuAcc"])
