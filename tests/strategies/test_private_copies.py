"""The copies that a strategy makes for itself do not keep the weights alive until Python collects cycles."""

import gc
import weakref

import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, start

USES = {
    "free_dimension": lambda network: nw.free_dimension(network, "batch"),
    "join": lambda network: nw.join(nw.INetwork(), network, {}).release_weights(),
    "compare": lambda network: nw.compare(network, against=["CpuRef"], optimize=False),
    "profile": lambda network: nw.profile(nw.compile(network, ["CpuRef"]), runs=1),
}


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("use", USES)
def test_weights_go_as_soon_as_their_network_releases_them(use, rows):
    weights = normal(40, 30)
    weights.flags.writeable = False  # so that the network uses this very array
    held, (network, x) = weakref.ref(weights), start(rows, "length", 30)
    network.add_output("y", L.softmax(L.fully_connected(x, weights), axis=0 if rows > 1 else -1))
    del weights
    gc.disable()
    try:
        USES[use](network)
        network.release_weights()
        assert held() is None
    finally:
        gc.enable()
