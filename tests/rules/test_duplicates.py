import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import common_subexpressions
from support.networks import normal, start, types
from support.stock_rules import names, rewritten


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x: L.exp(L.tanh(x)) - L.exp(L.tanh(x)), "tanh exp subtract"),
        (lambda x: (x * normal(3), normal(3) * x), "multiply"),
        (lambda x: (x - normal(3), normal(3) - x), "subtract subtract"),
        (lambda x: (x * 0.0, x * -0.0), "multiply multiply"),
        (lambda x: (L.softmax(x, axis=0), L.softmax(x, axis=1)), "softmax softmax"),
        (lambda x: (L.split(x, 2, 0)[0], L.split(x, 2, 0)[1]), "splitter"),
    ],
)
def test_layers_that_compute_the_same_merge(build, left):
    assert names(common_subexpressions, build) == left


def test_large_weights_that_differ_in_one_element_are_not_equal():
    weights, other = normal(1000, 3), normal(1000, 3)
    other[0, 1] += 1
    assert (
        len(
            rewritten(
                common_subexpressions, lambda x: tuple(L.fully_connected(x, w) for w in (weights, weights, other))
            )
        )
        == 2
    )


def test_weights_are_not_read_without_a_rival():
    network, x = start(2, 3)
    reads = []
    for index in range(2):
        weights = nw.ConstTensor(normal(40 + index, 3), check=reads.append)
        network.add_output(f"y{index}", L.fully_connected(x, weights))
    assert len(types(nw.optimize(network, common_subexpressions.RULES))) == 2
    assert not reads
