"""`load(shapes=...)`, and StandIns that become their layers once an edit supplies what they waited for."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import netwright as nw
from netwright import layers as L
from support.onnx_models import layer_types, load, make_graph, make_model, random, run, value_info

X = random(1, 3)


def save(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def squeeze_all():
    """Which axes go depends on the sizes."""
    return make_model([make_node("Squeeze", ["x"], ["s"]), make_node("Neg", ["s"], ["y"])], {"x": ("n", 3)}, ["y"])


def after_unknown():
    nodes = [make_node("Double", ["x"], ["d"], "unknown", domain="mine"), make_node("Neg", ["d"], ["n"])]
    branches = {
        f"{side}_branch": make_graph([make_node(op_type, ["n"], [side])], {}, [side])
        for side, op_type in (("then", "Abs"), ("else", "Sin"))
    }
    return make_model([*nodes, make_node("If", ["c"], ["y"], **branches)], {"x": X, "c": np.array(True)}, ["y"])


def test_an_input_without_a_rank_takes_one_from_shapes(tmp_path):
    path = save(make_model([make_node("Softmax", ["x"], ["y"])], {"x": None}, ["y"]), tmp_path)
    with pytest.raises(nw.UnsupportedError, match=r"rank is not stated.*shapes=\{'x'"):
        nw.load(path)
    network = nw.load(path, shapes={"x": ("batch", 3)})
    assert network.output_infos["y"] == nw.TensorInfo(("batch", 3))
    np.testing.assert_allclose(run(network, {"x": X})[0], np.exp(X) / np.exp(X).sum(), rtol=1e-6)


@pytest.mark.parametrize(("shape", "result"), [((1, 3), (3,)), ((2, None), (2, 3))])
def test_shapes_hold_while_the_operators_are_read(shape, result, tmp_path):
    network = nw.load(save(squeeze_all(), tmp_path), shapes={"x": shape})
    assert network.output_infos["y"].shape == result
    assert "StandIn" not in layer_types(network)


@pytest.mark.parametrize(
    ("shapes", "cause"), [({"z": (1, 3)}, "no input.*'z'"), ({"x": (3,)}, "2 sizes"), ((1, 3), "maps inputs to shapes")]
)
def test_shapes_that_do_not_fit_are_refused(shapes, cause, tmp_path):
    with pytest.raises(nw.NetwrightError, match=cause):
        nw.load(save(squeeze_all(), tmp_path), shapes=shapes)


def retype_input(network):
    with network.edit():
        layer = network.inputs["x"]
        layer.descriptor = layer.descriptor.with_changes(info=nw.TensorInfo((1, 3)))


def feed_a_constant(network):
    nw.rewire(network, "x", network.add_constant(X))


@pytest.mark.parametrize("through_file", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        lambda network: nw.fix_dimension(network, "n", 1),
        lambda network: nw.fix_input_shape(network, "x", (1, 3)),
        retype_input,
        feed_a_constant,
    ],
)
def test_any_edit_that_supplies_the_size_brings_the_layers(edit, through_file, tmp_path):
    network = load(squeeze_all(), tmp_path)
    assert layer_types(network) == ["StandIn", "StandIn"]
    if through_file:
        nw.save(network, tmp_path / "m.nw")
        network = nw.load(tmp_path / "m.nw")
    edit(network)
    assert "StandIn" not in layer_types(network)
    np.testing.assert_array_equal(run(network, {"x": X})[0], -X[0], strict=True)


def by_rule(network):
    @nw.rule(L.StandInDescriptor)
    def double(layer):
        if "Double" not in layer.descriptor.operator:
            return None
        patch = nw.Patch(layer)
        patch.replace(layer.output, patch.tap(layer.source()) * 2)
        return patch

    return nw.optimize(network, [double])


def by_replace(network):
    nw.replace(network, "unknown", lambda x: x * 2)
    return network


@pytest.mark.parametrize("edit", [by_replace, by_rule])
def test_replacing_an_unknown_operator_frees_those_after_it(edit, tmp_path):
    network = load(after_unknown(), tmp_path)
    with pytest.raises(nw.UnsupportedError, match=r"(?s)1 layer.*Double.*2 more only wait"):
        nw.compile(network)
    network = edit(network)
    for condition, function in ((True, np.abs), (False, np.sin)):
        np.testing.assert_allclose(run(network, {"x": X, "c": np.array(condition)})[0], function(-2 * X), rtol=1e-6)


def test_a_type_that_does_not_fit_undoes_the_edit(tmp_path):
    nodes = [make_node("Double", ["x"], ["d"], "unknown", domain="mine"), make_node("MatMul", ["d", "w"], ["y"])]
    network = load(make_model(nodes, {"x": X}, [value_info("y", (1, 2))], {"w": random(3, 2)}), tmp_path)
    before = str(network)
    with pytest.raises(nw.ValidationError):
        nw.replace(network, "unknown", lambda x: L.transpose(x, (1, 0)))
    assert str(network) == before
