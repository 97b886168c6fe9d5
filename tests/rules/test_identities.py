import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import identities, quantized
from support.networks import normal
from support.stock_rules import names


@pytest.mark.parametrize("shape", [(2, 3), ("n", 3)])
@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: ((1 * (0 + x) - 0) / np.ones(3)) ** 1, ""),
        (lambda x: 1 / (0 - x), "subtract divide"),
        (lambda x: x * np.ones((2, 1, 3)), "multiply"),
        (lambda x: L.tile(L.pad(L.cast(x, "float32"), [(0, 0)] * 2), (1, 1)), ""),
        (lambda x: L.broadcast_to(L.concat(L.split(x, 1, 0), 1), (1, 3)), ""),
        (lambda x: L.pad(x, [(0, 0), (1, -1)]), "pad"),
        (lambda x: L.strided_slice(x, [0], [2**31]), ""),
        (lambda x: L.strided_slice(x, [None], [None], strides=[-1]), "strided_slice"),
        (lambda x: L.resize(x, scales=1, axes=[1]), ""),
        (lambda x: L.resize(x, scales=1.3, axes=[1]), "resize"),
        (lambda x: L.concat([L.concat([x, -x], 1), L.concat([x, x], -1)], 1), "negative concat"),
        (lambda x: L.concat([L.concat([x, x], 0)] * 2, 1), "concat concat"),
        (lambda x: x + L.broadcast_to(x.network.add_constant(normal(1)), (1, 3)), "add"),
        (lambda x: x + L.broadcast_to(x.network.add_constant(normal(1)), (2, 1, 3)), "broadcast_to add"),
    ],
)
def test_only_what_changes_nothing_goes(build, left, shape):
    assert names(identities, build, shape) == left


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: L.minimum(L.maximum(x, -1), 2), "bounded_relu"),
        (lambda x: L.maximum(3, L.minimum(x, 2)), "bounded_relu"),
        (lambda x: L.relu(L.relu(x)), "relu"),
        (lambda x: L.relu6(L.relu(x)), "bounded_relu"),
        (lambda x: L.minimum(L.relu(x), np.nan), "relu minimum"),
        (lambda x: (y := L.relu(x), L.relu6(y)), "relu bounded_relu"),
    ],
)
def test_clamps_merge(build, left):
    assert names(identities, build, values=[[np.nan, np.inf, -np.inf], [-2, 1, 7]]) == left


def test_reinterprets_cancel():
    assert not names(
        quantized, lambda x: L.reinterpret(L.reinterpret(x, nw.Quantization(0.5, 1)), None), data_type="int8"
    )
