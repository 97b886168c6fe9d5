import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core.graph.specialization import specialized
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


@pytest.mark.parametrize("backends", [["CpuRef"], ["CpuAcc", "CpuRef"]])
@pytest.mark.parametrize("axis", [0, -2])
def test_a_variable_grows_until_it_is_reset(backends, axis):
    network = appending(axis=axis)
    assert str(network.output_infos["y"]) == "float32[new + past, 2]"
    assert_appends(network, backends)


def test_a_specialized_copy_has_the_variables_size():
    sized = specialized(appending(), {"past": 5, "new": 2}, {})
    assert sized.output_infos["y"].shape == (7, 2)
