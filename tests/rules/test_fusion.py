import numpy as np
import pytest

from netwright import layers as L
from netwright.strategies.rules import fusion
from support.networks import normal
from support.stock_rules import names, rewritten


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "build"),
    [
        ((1, 5, 4), lambda x: L.convolution1d(x, normal(6, 2, 4))),
        ((1, 3, 3, 3, 4), lambda x: L.convolution3d(x, normal(6, 2, 2, 2, 2), normal(6), groups=2)),
        ((1, 3, 3, 3), lambda x: L.depthwise_convolution2d(x, normal(1, 2, 2, 6))),
        ((1, 3, 3, 4), lambda x: L.transpose_convolution2d(x, normal(6, 2, 2, 2), normal(6), groups=2, strides=2)),
        (("n", 4), lambda x: L.fully_connected(x, normal(6, 4))),
    ],
)
def test_scales_and_shifts_go_into_the_weights(shape, build):
    def scaled(x):
        y = 2 - (normal(6, seed=1) * build(x) + normal(6, seed=2)) / np.arange(1.0, 7) - 1
        return L.activation(y, "linear", alpha=3, beta=1)

    assert len(rewritten(fusion, scaled, shape)) == 1


@pytest.mark.parametrize("after", [lambda y: 1 / y, lambda y: y / 0, lambda y: y * normal(2, 1), lambda y: (y, y * 2)])
def test_what_the_weights_cannot_do_stays(after):
    assert len(rewritten(fusion, lambda x: after(L.fully_connected(x, normal(2, 3))))) == 2


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: (x * 3) * 4, "multiply"),
        (lambda x: (x / 4) / np.float32([3, -7, 1.1]), "divide"),
        (lambda x: (x / 3) * 0.5, "divide"),
        (lambda x: (x * 3) / normal(3), "multiply divide"),
        (lambda x: (x * 4) / 3, "multiply divide"),
        (lambda x: (x * 2.0**100) * 3e10, "multiply multiply"),
        (lambda x: (x + 3) + 2, "add add"),
        (lambda x: (x + 12582912) - 12582912, "add subtract"),
        (lambda x: (x * 1e30) * 1e-30, "multiply multiply"),
        (lambda x: (x + 3) * 2, "add multiply"),
        (lambda x: (2 - x) + 2, "subtract add"),
    ],
)
def test_constants_regroup_where_not_even_rounding_changes(build, left):
    assert names(fusion, build) == left


def test_integers_are_not_regrouped():
    assert names(fusion, lambda x: L.divide(x, 2) * 3, data_type="int32") == "divide multiply"
