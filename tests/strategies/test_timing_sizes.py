"""The sizes at which a model is timed when nobody gives them."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.profiling.sizes import timing_shapes


def taking(**shapes):
    network = nw.INetwork()
    for name, shape in shapes.items():
        network.add_output(f"{name}_out", L.relu(network.add_input(name, nw.TensorInfo(shape))))
    return network


@pytest.mark.parametrize(
    ("shape", "expected", "is_chosen"),
    [
        (("batch", 3, 8, 8), (1, 3, 8, 8), False),
        ((None, 10), (1, 10), False),
        (("N", 3, "height", "width"), (1, 3, 224, 224), True),
        ((None, None, None, 3), (1, 224, 224, 3), True),
        ((None, None, 3), (224, 224, 3), True),
        (("height", "width"), (224, 224), True),
        (("batch_size", "tokens"), (1, 128), True),
        (("unk", "batch", 4), (128, 1, 4), True),
        (("time", 1, 4), (128, 1, 4), True),
        ((None,), (128,), True),
        ((1, 1, "d", "h", "w"), (1, 1, 32, 32, 32), True),
    ],
)
def test_only_a_batch_is_one(shape, expected, is_chosen):
    shapes = timing_shapes(taking(x=shape), {}, {})
    assert (shapes.chosen, bool(shapes.open)) == ({"x": expected}, is_chosen)


@pytest.mark.parametrize("batch", ["n", None])
def test_a_vector_beside_a_batch_follows_it(batch):
    shapes = timing_shapes(taking(x=(batch, "length"), lengths=(batch,)), {"length": 5}, {})
    assert (shapes.chosen, shapes.open) == ({"x": (1, 5), "lengths": (1,)}, {})


def biased(length):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("batch", "length")))
    network.add_output("y", L.fully_connected(x, np.ones((2, length))))
    return network


def test_a_profile_says_which_sizes_it_chose():
    with pytest.warns(UserWarning, match=r"the times are for 'x' \[1, 64\]"):
        profile = nw.profile(biased(64), runs=1, backends=["CpuRef"])
    assert sum(row.operations for row in profile.rows) == 2 * 2 * 64


def test_a_profile_is_refused_if_no_usual_size_fits():
    with pytest.raises(nw.NetwrightError, match="give `inputs`"):
        nw.profile(biased(7), backends=["CpuRef"])
