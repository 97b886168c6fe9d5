import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import padding
from support.networks import normal
from support.stock_rules import names, rewritten

IMAGE, AROUND = (1, 5, 6, 2), [(0, 0), (1, 2), (0, 1), (0, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("own", ["valid", "same", "same_lower", 1])
@pytest.mark.parametrize(
    ("convolve", "weights"), [(L.convolution2d, (3, 3, 2, 2)), (L.depthwise_convolution2d, (1, 3, 2, 4))]
)
def test_zeros_go_into_a_convolution(convolve, weights, own):
    assert (
        len(rewritten(padding, lambda x: convolve(L.pad(x, AROUND), normal(*weights), strides=2, padding=own), IMAGE))
        == 1
    )


@pytest.mark.parametrize(
    ("pads", "options"),
    [
        (AROUND, {"value": 1}),
        (AROUND, {"mode": "reflect"}),
        ([(0, 0), (-1, 2), (0, 0), (0, 0)], {}),
        ([(1, 0), (1, 1), (0, 0), (0, 0)], {}),
    ],
)
def test_other_padding_stays(pads, options):
    assert "pad" in names(padding, lambda x: L.convolution2d(L.pad(x, pads, **options), normal(3, 2, 2, 2)), IMAGE)


@pytest.mark.parametrize(("stride", "count"), [(1, 1), (2, 2)])
def test_same_padding_of_a_varying_size_is_known_only_without_a_stride(stride, count):
    def build(x):
        return L.convolution2d(L.pad(x, AROUND), normal(3, 3, 3, 2), strides=stride, padding="same")

    assert len(rewritten(padding, build, (1, "h", 6, 2))) == count


@pytest.mark.parametrize(
    ("algorithm", "value", "options", "count"),
    [
        ("max", 0, {}, 2),
        ("max", -np.inf, {}, 1),
        ("max", -np.inf, {"padding": 1}, 2),
        ("average", 0, {}, 1),
        ("l2", 0, {}, 1),
        ("average", 1, {}, 2),
        ("average", 0, {"padding": 1}, 2),
        ("average", 0, {"padding": 1, "count_padding": True, "strides": 2}, 1),
        ("average", 0, {"ceil_mode": True}, 2),
    ],
)
def test_pooling_takes_only_padding_that_it_treats_alike(algorithm, value, options, count):
    assert (
        len(rewritten(padding, lambda x: L.pooling2d(L.pad(x, AROUND, value=value), algorithm, 3, **options), IMAGE))
        == count
    )


def test_zeros_never_win_after_a_relu():
    assert "pad" not in names(padding, lambda x: L.max_pooling2d(L.pad(L.relu(x), AROUND), 3), IMAGE)


@pytest.mark.parametrize(("algorithm", "zero_point", "count"), [("max", -128, 1), ("max", 5, 2), ("average", 5, 1)])
def test_quantized_pooling_stays_exact(algorithm, zero_point, count):
    info = {"data_type": "int8", "quantization": nw.Quantization(0.1, zero_point)}
    assert len(rewritten(padding, lambda x: L.pooling2d(L.pad(x, AROUND), algorithm, 3), IMAGE, **info)) == count
