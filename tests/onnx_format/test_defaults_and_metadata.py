"""Inputs with defaults, doc strings and metadata survive loading, optimizing and saving."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.helper import make_node

import netwright as nw
from netwright import layers as L
from support.litert_process import run_file
from support.onnx_models import load, make_graph, make_model, random, value_info
from support.onnx_runtime import saved, session

X, GAIN = random(2, 3), np.float32([1, 2, 3])


def with_gain():
    nodes = [make_node("Mul", ["gain", "two"], ["twice"]), make_node("Mul", ["x", "twice"], ["y"])]
    return make_model(nodes, {"gain": GAIN, "x": X}, ["y"], {"gain": GAIN, "two": np.float32(2)})


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_an_input_with_an_initializer_may_be_given_or_left_out(backend, tmp_path):
    nw.save(nw.optimize(load(with_gain(), tmp_path)), tmp_path / "m.nw")
    network = nw.load(tmp_path / "m.nw")
    assert (network.inputs.names, list(network.required_inputs)) == (("x", "gain"), ["x"])
    saved(network, tmp_path / "m.onnx")
    model, peer = nw.compile(network, [backend]), session(tmp_path / "m.onnx")
    for feeds, gain in (({"x": X}, GAIN), ({"x": X, "gain": -GAIN}, -GAIN)):
        for y in (model.run(feeds)["y"], peer.run(None, feeds)[0]):
            np.testing.assert_allclose(y, X * gain * 2, rtol=1e-6)
    assert nw.compare(network).first_divergence is None
    assert nw.profile(model, {"x": X}, runs=1).rows
    assert nw.optimize(network, verify=True, inputs={"x": X}).input_defaults.keys() == {"gain"}


def test_a_format_without_optional_inputs_keeps_the_default(tmp_path):
    with pytest.warns(UserWarning, match="no optional inputs.*'gain'"):
        nw.save(load(with_gain(), tmp_path), tmp_path / "m.tflite")
    assert nw.load(tmp_path / "m.tflite").inputs.names == ("x",)
    np.testing.assert_allclose(run_file(tmp_path / "m.tflite", [X])[0], X * GAIN * 2, rtol=1e-6)


def test_a_list_of_the_weights_is_not_a_list_of_inputs(tmp_path):
    constants = {"w": random(3, 4), "b": random(4)}
    model = make_model([make_node("Gemm", ["x", "w", "b"], ["y"])], {"x": X, **constants}, ["y"], constants)
    assert load(model, tmp_path).inputs.names == ("x",)


def test_optional_weights_that_we_wrote_stay_inputs(tmp_path):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2, 3)))
    w, b = (network.add_input(n, nw.TensorInfo(s), default=random(*s)) for n, s in (("w", (3, 4)), ("b", (4,))))
    network.add_output("y", x @ w + b)
    saved(network, tmp_path / "m.onnx")
    assert nw.load(tmp_path / "m.onnx").input_defaults == network.input_defaults


def test_an_optional_input_that_an_operator_has_to_know_keeps_its_default(tmp_path):
    axes = np.array([0])
    model = make_model(
        [make_node("Squeeze", ["x", "axes"], ["y"])], {"x": ("n", "m"), "axes": ("k",)}, ["y"], {"axes": axes}
    )
    model.graph.input[1].type.tensor_type.elem_type = onnx.TensorProto.INT64
    with pytest.warns(UserWarning, match="'axes' keep their defaults") as caught:
        assert load(model, tmp_path).output_infos["y"].rank == 1
    assert caught[0].filename == load.__code__.co_filename  # the caller of `nw.load`


def described(proto, text):
    proto.doc_string = f"the {text}"
    proto.metadata_props.add(key="part", value=text)
    return proto


def descriptions(graph):
    parts = [graph, *graph.input, *graph.output, *graph.node, *graph.initializer, *graph.value_info]
    found = {(each.doc_string, *(entry.value for entry in each.metadata_props)) for each in parts if each.doc_string}
    inner = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return found.union(*map(descriptions, inner))


def test_every_part_keeps_its_doc_string_and_metadata(tmp_path):
    def branch(op_type):
        node = described(make_node(op_type, ["sum"], [op_type]), f"{op_type} node")
        return described(make_graph([node], {}, [value_info(op_type, (2, 3))]), f"{op_type} branch")

    nodes = [
        described(make_node("Add", ["x", "w"], ["sum"]), "sum's node"),
        described(make_node("If", ["c"], ["y"], then_branch=branch("Sin"), else_branch=branch("Cos")), "If"),
    ]
    inputs, inner = {"x": X, "c": np.array(True)}, [described(value_info("sum", (2, 3)), "sum")]
    model = make_model(nodes, inputs, [described(value_info("y", (2, 3)), "output")], {"w": GAIN}, value_info=inner)
    for proto, text in (
        (model.graph, "graph"),
        (model.graph.input[0], "input"),
        (model.graph.initializer[0], "weight"),
    ):
        described(proto, text)
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    nw.save(nw.optimize(load(model, tmp_path)), tmp_path / "m.nw")
    saved(nw.load(tmp_path / "m.nw"), tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert len(descriptions(model.graph)) == 11
    assert descriptions(graph) == descriptions(model.graph)
    assert graph.input[0].type == model.graph.input[0].type


def test_a_layers_metadata_of_any_kind_comes_back(tmp_path):
    network, metadata = nw.INetwork(), {"owner": "é", "bits": [4, 8], "blob": b"\xff", "netwright": "mine"}
    y = L.relu(network.add_input("x", nw.TensorInfo((2,))), name="relu")
    network.add_output("y", y)
    y.layer.metadata.update(metadata)
    saved(network, tmp_path / "m.onnx")
    assert nw.load(tmp_path / "m.onnx").layer("relu").metadata == metadata


@pytest.mark.parametrize(("opset", "version"), [(7, 4), (11, 6), (13, 7), (17, 8), (21, 10)])
def test_the_opset_option_gives_that_opsets_ir_version(opset, version, tmp_path):
    model = make_model([make_node("Relu", ["x"], ["y"])], {"x": X}, ["y"], opset=13)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 5))
    saved(load(model, tmp_path), tmp_path / "m.onnx", opset=opset)
    assert onnx.load(tmp_path / "m.onnx").ir_version == version
