"""Small networks whose variables grow."""

import numpy as np

import netwright as nw
from netwright import layers as L
from support.networks import start


def cache(x, variable="rows", size="past", axis=0):
    past = L.read_state(x.network.add_constant(np.zeros((0, 2), np.float32)), variable, growing={axis: size})
    L.write_state(past, rows := L.concat([past, x], axis=0))
    return rows


def appending(**options):
    network, x = start("new", 2)
    network.add_output("y", cache(x, **options))
    return network


def pieces(*lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((length, 2), np.float32) for length in lengths]


def assert_appends(network, backends=("CpuRef",)):
    model, given = nw.compile(network, list(backends)), pieces(3, 1, 0, 2)
    for count, piece in enumerate(given, 1):
        np.testing.assert_array_equal(model.run({"x": piece})["y"], np.concatenate(given[:count]))
    model.reset_state()
    np.testing.assert_array_equal(model.run({"x": given[1]})["y"], given[1])


def masked(length=None):
    """Sums the rows so far, each times its entry in a mask that covers the old rows and the new."""
    network, x = start("new", 2)
    rows = cache(x)
    mask = network.add_input("mask", nw.TensorInfo((length or rows.info.shape[0], 1)))
    network.add_output("y", L.reduce_sum(rows * mask, [0]))
    return network
