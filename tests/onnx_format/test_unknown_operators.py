"""An operator that Netwright lacks, in a file that does not state the type of its result."""

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto
from onnx.helper import make_graph, make_node, make_tensor

import netwright as nw
from netwright.layers.control import stand_in
from support.onnx_models import assert_matches_onnxruntime, layer_types, load, make_model, refusals, run, value_info

X = np.float32([-2, 3])


@pytest.fixture(autouse=True)
def no_implementations(monkeypatch):
    monkeypatch.setattr(stand_in, "_implementations", {})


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


@pytest.mark.parametrize("entries", [None, {"offset": "1"}, {"offset": "1", "length": "1"}])
@pytest.mark.parametrize("kind", ["FLOAT4E2M1", "FLOAT8E4M3FN"])
def test_an_initializer_of_a_type_that_we_lack_is_kept_with_its_readers(kind, entries, tmp_path):
    weights = TensorProto(name="w", dims=[1], data_type=getattr(TensorProto, kind), raw_data=b"\x03")
    if entries:
        (tmp_path / "data").write_bytes(b"\x09\x03" + b"\x09" * ("length" in entries))
        weights.ClearField("raw_data")
        weights.data_location = TensorProto.EXTERNAL
        for key, value in {"location": "data", **entries}.items():
            weights.external_data.add(key=key, value=value)
    nodes = [make_node("DequantizeLinear", ["w", "s"], ["d"]), make_node("Add", ["x", "d"], ["y"])]
    proto = make_model(nodes, {"x": X}, ["y"], {"s": np.float32(2)}, opset=21, value_info=[value_info("d", [1])])
    proto.graph.initializer.extend([weights, make_tensor("unread", TensorProto.STRING, [1], [b"a"])])
    network = load(proto, tmp_path)
    assert layer_types(network) == ["StandIn", "StandIn", "ElementwiseBinary"]
    assert AttributeProto.FromString(network.layer("w").descriptor.tensors[0].array.tobytes()).t.raw_data == b"\x03"
    with pytest.raises(nw.UnsupportedError, match=kind.lower()):
        nw.compile(network)


def test_a_squeeze_that_depends_on_a_named_size_says_which_to_fix(tmp_path):
    def branch(*node):
        return make_graph([make_node(*node, ["out"])], "branch", [], [value_info("out", None)])

    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "one"], ["size"]),
        make_node("Equal", ["size", "one"], ["is_one"]),
        make_node(
            "If", ["is_one"], ["y"], then_branch=branch("Squeeze", ["x", "one"]), else_branch=branch("Identity", ["x"])
        ),
    ]
    (refusal,) = refusals(load(make_model(nodes, {"x": ["batch", "frames"]}, ["y"], {"one": [1]}), tmp_path))
    assert "fix the size 'frames'" in refusal
    assert_matches_onnxruntime(make_model(nodes, {"x": ["batch", 1]}, ["y"], {"one": [1]}), {"x": X[:, None]}, tmp_path)
