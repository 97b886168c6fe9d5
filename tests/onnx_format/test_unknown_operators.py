"""An operator that Netwright lacks, in a file that does not state the type of its result."""

import numpy as np
import pytest
from onnx.helper import make_node

import netwright as nw
from netwright.layers import stand_ins
from support.onnx_models import layer_types, load, make_model, run, value_info

X = np.float32([-2, 3])


@pytest.fixture(autouse=True)
def no_implementations(monkeypatch):
    monkeypatch.setattr(stand_ins, "_implementations", {})


def model(**fields):
    nodes = [
        make_node("Neg", ["x"], ["n"], "before"),
        make_node("Foo", ["n"], ["t"], "foo", domain="com.acme", factor=2.0),
        make_node("Relu", ["t"], ["r"], "after"),
        make_node("Bar", ["r"], ["y"], "bar", domain="com.acme"),
    ]
    return make_model(nodes, {"x": X}, ["y"], **fields)


def implement():
    nw.custom_operator("com.acme.Foo")(lambda x, factor: x * factor)
    nw.custom_operator("com.acme.Bar")(lambda x: x + 1)


def test_it_loads_optimizes_and_saves(tmp_path):
    network = load(model(), tmp_path)
    assert layer_types(network) == ["ElementwiseUnary", "StandIn", "StandIn", "StandIn"]
    assert network.layer("foo").descriptor.attributes == {"factor": 2.0}
    nw.save(nw.optimize(network), tmp_path / "saved.nw")
    assert str(nw.load(tmp_path / "saved.nw")) == str(network)


def test_compiling_names_every_blocker_and_counts_what_only_waits(tmp_path):
    with pytest.raises(nw.UnsupportedError, match=r"(?s)2 layer.*'foo'.*custom_operator.*'bar'.*1 more") as caught:
        nw.compile(load(model(), tmp_path))
    assert "after" not in str(caught.value)


def test_it_can_be_cut_away(tmp_path):
    network = load(model(), tmp_path)
    network.outputs["y"].inputs[0].connect(network.tensor("n"))
    assert nw.compile(network).run({"x": X})["y"].tolist() == [2, -3]


def test_no_layer_guesses_the_missing_type(tmp_path):
    with pytest.raises(nw.ValidationError, match="without a declared type"):
        nw.layers.relu(load(model(), tmp_path).tensor("t"))


def test_it_can_be_implemented_before_loading(tmp_path):
    implement()
    network = load(model(), tmp_path)
    assert "StandIn" not in layer_types(network)
    assert run(network, {"x": X})[0].tolist() == [5, 1]


def test_with_stated_types_it_can_be_implemented_after_loading(tmp_path):
    network = load(model(value_info=[value_info("t", [2])]), tmp_path)
    implement()
    assert run(network, {"x": X})[0].tolist() == [5, 1]
