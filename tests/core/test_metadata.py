"""A layer's metadata goes wherever the layer goes, and to whatever replaces it."""

import pickle

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, start

NOTE = {"owner": "vision", "bits": [4, 8], "blob": b"\0\xff"}


@pytest.fixture
def network():
    network, x = start(1, 4, 4, 3)
    features = L.convolution2d(x, normal(2, 1, 1, 3), name="conv")
    scale, shift = np.float32([2, 3]), np.float32([1, 0])
    network.add_output(
        "y", L.tanh(L.batch_normalization(features, shift, scale, shift, scale, name="norm"), name="act")
    )
    network.layer("act").metadata.update(NOTE)
    return network


def through_file(network, folder):
    nw.save(network, folder / "m.nw")
    return nw.load(folder / "m.nw")


@pytest.mark.parametrize(
    "way",
    [
        lambda network, _: network.copy(),
        lambda network, _: pickle.loads(pickle.dumps(network)),
        lambda network, _: nw.extract(network, inputs=[network.layer("norm").output]),
        lambda network, _: nw.optimize(network, []),
        through_file,
    ],
)
def test_a_copy_has_its_own(way, network, tmp_path):
    copy = way(network, tmp_path)
    assert copy.layer("act").metadata == NOTE
    copy.layer("act").metadata["bits"].append(2)
    assert network.layer("act").metadata["bits"] == [4, 8]


def test_a_rewrite_merges_that_of_the_layers_it_replaces(network):
    network.layer("conv").metadata.update(stage=1, kind="conv")
    network.layer("norm").metadata.update(kind="norm")
    (fused,) = (layer for layer in nw.optimize(network).layers if layer.type_name == "Convolution2d")
    assert {"stage": 1, "kind": "norm"}.items() <= fused.metadata.items()


def test_replace_hands_it_to_the_new_layers(network):
    result = nw.replace(network, "act", lambda x: L.sigmoid(x * 2))
    assert result.layer.metadata == NOTE
    assert network.layer("norm").metadata == {}


def test_a_value_that_a_file_cannot_hold_is_refused_by_layer(network, tmp_path):
    network.layer("act").metadata["hook"] = print
    with pytest.raises(nw.NetwrightError, match="act"):
        nw.save(network, tmp_path / "m.nw")
    assert not list(tmp_path.iterdir())
