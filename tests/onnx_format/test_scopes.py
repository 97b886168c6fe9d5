"""The scopes of PyTorch's exports, and those of any network through files."""

import io

import pytest
from onnx import helper

import netwright as nw
from netwright import layers as L
from support.onnx_models import make_model, random

NAME_SCOPES = "pkg.torch.onnx.name_scopes"


def gemm(input, output, name, **metadata):
    """A node that becomes several layers."""
    node = helper.make_node("Gemm", [input, "fc.weight", "fc.bias"], [output], name, alpha=2.0, beta=3.0, transA=1)
    helper.set_metadata_props(node, metadata)
    return node


def loaded(*nodes, **fields):
    constants = {"fc.weight": random(4, 4), "fc.bias": random(4)}
    return nw.load(make_model(nodes, {"x": (4, 4)}, ["y"], constants, **fields))


def scopes(network):
    return {layer.scope for layer in network.layers if layer.computes}


def through(format, network):
    nw.save(network, file := io.BytesIO(), format=format)
    return nw.load(file.getvalue())


@pytest.mark.parametrize(
    ("name", "metadata", "scope"),
    [
        ("node", {NAME_SCOPES: "['', 'layer1', 'layer1.0', 'layer1.0.fc', 'linear']"}, "layer1/0/fc"),
        ("node", {NAME_SCOPES: "['', 'linear']"}, ""),
        ("node", {"namespace": ": m.Net/heads.0: torch.nn.Linear/linear: aten.linear.default"}, "heads/0"),
        ("node", {"namespace": ": m.Net/linear: aten.linear.default"}, ""),
        ("node", {NAME_SCOPES: "['', 'old', 'linear']", "scope": "new"}, "new"),
        ("/layer1/layer1.0/fc/Gemm", {}, "layer1/layer1.0/fc"),
        *[
            ("a/node", {NAME_SCOPES: text, "namespace": text}, "a")
            for text in ("", "[]", "['', 'b', ", "[1, 2]", "['', str(1 / 0), 'c']", "[" * 9999, "b/c")
        ],
    ],
    ids=lambda value: str(value)[:40],
)
def test_all_the_layers_of_a_node_are_in_its_scope(name, metadata, scope):
    network = loaded(gemm("x", "y", name, **metadata))
    assert sum(layer.computes for layer in network.layers) > 2
    assert network.outputs["y"].source().layer.name == name
    assert scopes(network) == {scope}
    assert {layer.scope for layer in network.layers} <= {scope, ""}


def test_the_nodes_of_a_function_are_in_the_callers_scope_unless_they_state_one():
    inner = [helper.make_node("Neg", ["a"], ["b"], "own/Neg"), helper.make_node("Exp", ["b"], ["c"])]
    inner.append(helper.make_node("Abs", ["c"], ["d"]))
    helper.set_metadata_props(inner[1], {NAME_SCOPES: "['', 'block.act', 'exp']"})
    function = helper.make_function("local", "F", ["a"], ["d"], inner, [helper.make_opsetid("", 18)])
    network = loaded(helper.make_node("F", ["x"], ["y"], "/block/F", domain="local"), functions=[function])
    assert [layer.scope for layer in network.layers if layer.computes] == ["block", "block/act", "block"]


def from_dynamo():
    first, second = ({NAME_SCOPES: f"['', 'blocks.{index}', 'linear']"} for index in range(2))
    return loaded(gemm("x", "t", "node_linear", **first), gemm("t", "y", "node_linear_1", **second))


def from_torchscript():
    return loaded(gemm("x", "t", "/blocks/0/Gemm"), gemm("t", "y", "/blocks/1/Gemm"))


def built():
    """Each format writes some of these layers as several operators, and TFLite fuses the ReLU."""
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, 2, 4, 4)))
    with network.scope("blocks/0"):
        x = L.convolution2d(L.activation(x, "gelu"), random(2, 2, 1, 1), layout="NCHW")
    with network.scope("blocks/1"):
        network.add_output("y", L.layer_normalization(L.relu(x)))
    return network


def built_with_metadata():
    network = built()
    for index, layer in enumerate(layer for layer in network.layers if layer.computes):
        layer.metadata["scope"], layer.name = layer.scope, f"node_{index}"
    return network


@pytest.mark.parametrize("make", [from_dynamo, from_torchscript, built, built_with_metadata])
@pytest.mark.parametrize("format", ["nw", "onnx", "tflite"])
def test_scopes_survive_files_and_the_optimizer(make, format):
    once = through(format, make())
    for network in (once, through(format, once), nw.optimize(once), through(format, nw.optimize(make()))):
        assert scopes(network) == {"blocks/0", "blocks/1"}
        products = (layer for layer in network.layers if layer.type_name in ("FullyConnected", "Convolution2d"))
        assert next(products).scope == "blocks/0"
