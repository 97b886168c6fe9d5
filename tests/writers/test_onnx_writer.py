"""What an ONNX file keeps besides the arithmetic: names, versions, metadata, StandIns and external data."""

import gc
import shutil
import weakref
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import netwright as nw
from netwright import layers as L
from netwright.formats.onnx.writing import files
from support.networks import normal, start
from support.onnx_models import load, make_graph, make_model, one_node, random, value_info
from support.onnx_runtime import assert_same, on_reference, saved, session


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.onnx"


def network_of(build, info):
    network = nw.INetwork("net")
    network.add_output("y", build(network.add_input("x", info)))
    return network


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def assert_saved_again(model, feeds, path, **options):
    saved(load(model, path.parent), path, **options)
    assert_same(session(path).run(None, feeds), session(model.SerializeToString()).run(None, feeds))
    return onnx.load(path)


def test_names_order_and_metadata_survive(path):
    network = nw.INetwork("réseau")
    x = network.add_input("入力", nw.TensorInfo(("batch", 3)))
    hidden = L.relu(x, name="first layer")
    hidden.name = "b"
    y = L.tanh(hidden)
    for name, source in {"b": y, "a": y, "入力": x, "again": x, "fixed": np.ones(2, np.float32)}.items():
        network.add_output(name, source)
    network.metadata.update({"author": "é", "labels": b"\xff\x00", "sizes": {"a": [1, 2.5, None]}})
    saved(network, path)
    feeds = {"入力": random(2, 3)}
    assert_same(session(path).run(["b", "a", "入力", "again", "fixed"], feeds), on_reference(network, feeds))
    again, first = nw.load(path), path.read_bytes()
    assert (again.name, again.input_infos) == (network.name, network.input_infos)
    assert list(again.output_infos.items()) == list(network.output_infos.items())
    assert again.layer("first layer").type_name == "Activation"
    assert {key: again.metadata[key] for key in network.metadata} == network.metadata
    saved(network, path)
    assert path.read_bytes() == first


def test_an_output_gives_way_to_an_input_of_its_name(path):
    network = nw.INetwork()
    network.add_output("x", L.relu(network.add_input("x", nw.TensorInfo((2,)))))
    with pytest.warns(UserWarning, match="the output 'x' is written as 'x_1'"):
        nw.save(network, path)
    assert session(path).run(["x_1"], {"x": np.float32([-1, 2])})[0].tolist() == [0, 2]
    assert nw.load(path).outputs.names == ("x",)


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (9, 4), (11, 6), (13, 8), (21, 10)])
def test_a_loaded_file_keeps_its_versions_and_nodes(path, opset, ir_version):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], name="conv"),
        helper.make_node("Softmax", ["c"], ["y"], axis=3),
    ]
    model = make_model(nodes, {"x": (1, 2, 4, 4)}, ["y"], {"w": random(3, 2, 3, 3)}, opset=opset)
    model.ir_version = ir_version
    model.graph.input.extend([value_info("w", (3, 2, 3, 3))] * (ir_version < 4))
    again = assert_saved_again(model, {"x": random(1, 2, 4, 4)}, path)
    assert (again.ir_version, again.opset_import[0].version) == (ir_version, opset)
    assert [(node.op_type, *node.input, *node.output) for node in again.graph.node] == [
        ("Conv", "x", "w", "c"),
        ("Softmax", "c", "y"),
    ]


def test_the_opset_rises_only_for_a_layer_that_needs_it(path):
    network = network_of(L.gelu, nw.TensorInfo((4,)))
    network.metadata["onnx.opset_import"] = {"": 9}
    saved(network, path)
    assert onnx.load(path).opset_import[0].version == 9
    network.add_output("z", L.dynamic_quantize(network.tensor("x"))[0])
    saved(network, path)
    assert onnx.load(path).opset_import[0].version == 11
    with pytest.raises(nw.UnsupportedError, match="needs opset 11, which the option opset=10 rules out"):
        nw.save(network, path, opset=10)


@pytest.mark.parametrize("opset", [6, 1000, "13", True])
def test_an_impossible_opset_is_refused(path, opset):
    with pytest.raises(nw.NetwrightError, match="must be an integer from 7"):
        nw.save(network_of(L.relu, nw.TensorInfo((4,))), path, opset=opset)


def test_a_stand_in_pins_the_opset(path):
    node = helper.make_node("BatchNormalization", ["x", *"pppp"], ["y", "m", "v", "sm", "sv"])
    outputs = [value_info("y", (2, 3)), value_info("m", (3,))]
    network = load(make_model([node], {"x": (2, 3), "p": (3,)}, outputs, opset=8), path.parent)
    network.add_output("z", L.dynamic_quantize(network.tensor("x"))[0])
    with pytest.raises(nw.UnsupportedError, match=r"needs opset 11, which the StandIn .* rules out"):
        nw.save(network, path)


def test_a_stand_in_is_restored_with_its_attributes_and_captured_tensors(path):
    body = make_graph([helper.make_node("Add", ["item", "r"], ["sum"])], {"item": (2,)}, [value_info("sum", (2,))])
    attributes = {"i": 3, "f": 0.1, "s": b"\xff", "fs": [1.0, 2.0], "ss": ["a", "é"], "body": body}
    attributes["t"] = onnx.numpy_helper.from_array(random(2, 2))
    attributes["text"] = helper.make_tensor("", onnx.TensorProto.STRING, [1], [b"a"])
    custom = helper.make_node("Foo", ["x", "", "x"], ["y"], "foo", domain="com.acme", **attributes)
    model = make_model([helper.make_node("Relu", ["x"], ["r"]), custom], {"x": (2,)}, [value_info("y", (2,))])
    saved(load(model, path.parent), path)
    again = onnx.load(path)
    assert list(again.opset_import) == list(model.opset_import)
    restored = again.graph.node[-1]
    assert (restored.name, restored.domain, restored.input) == ("foo", "com.acme", custom.input)
    assert list(restored.attribute[1:]) == list(custom.attribute[1:])
    assert [(*node.input, *node.output) for node in restored.attribute[0].g.node] == [("item", "r", "sum")]


def test_a_sequence_is_restored_as_an_output(path):
    nodes = [helper.make_node("SequenceConstruct", ["x", "x"], ["y"])]
    output = helper.make_tensor_sequence_value_info("y", onnx.TensorProto.FLOAT, (2,))
    saved(load(make_model(nodes, {"x": (2,)}, [output]), path.parent), path)
    np.testing.assert_array_equal(session(path).run(None, {"x": random(2)})[0], [random(2)] * 2)


def test_an_integer_convolution_stays_one(path):
    image, weights = (np.abs(50 * random(*shape)).astype(np.uint8) for shape in ((1, 4, 5, 5), (3, 4, 3, 3)))
    model, feeds = one_node("ConvInteger", 13, image, weights, np.uint8(7), np.uint8(9), fed=(0, 2), pads=[1] * 4)
    assert_saved_again(model, feeds, path)
    assert operators(path)["ConvInteger"] == 1


def test_channels_last_is_transposed_only_at_the_edges(path):
    def build(x):
        y = L.relu(L.convolution2d(x, random(4, 3, 3, 3), random(4), padding="same", strides=2))
        y = y + L.depthwise_convolution2d(y, random(1, 3, 3, 4), padding="same")
        return L.pooling2d(L.concat([y, y * random(4)], -1), "max", 2)

    network, feeds = network_of(build, nw.TensorInfo(("n", "h", 8, 3))), {"x": random(2, 7, 8, 3)}
    saved(network, path)
    assert operators(path)["Transpose"] == 2
    assert_same(session(path).run(None, feeds), on_reference(network, feeds))


def test_quantized_layers_fuse_back_and_the_edges_keep_their_quantization(path):
    def build(x):
        scales = np.float32([0.01, 0.02, 0.03])
        weights = nw.ConstTensor((20 * random(3, 3, 3, 2)).astype(np.int8), nw.Quantization(scales, 0, 0))
        bias = nw.ConstTensor(np.int32([5, -70, 9]), nw.Quantization(scales * np.float32(0.1), 0, 0))
        return L.convolution2d(x, weights, bias, requantize=nw.Requantization(nw.Quantization(0.5, 120)))

    network = network_of(build, nw.TensorInfo((1, 5, 5, 2), "uint8", nw.Quantization(0.1, 128)))
    feeds = {"x": (128 + 30 * random(1, 5, 5, 2)).astype(np.uint8)}
    assert saved(network, path), "ties round in another way"
    fused = session(path, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, path.with_stem("fused"))
    assert operators(path.with_stem("fused"))["QLinearConv"] == 1
    assert_same(fused.run(None, feeds), on_reference(network, feeds), steps=1)
    again = nw.load(path)
    assert (again.input_infos, again.output_infos) == (network.input_infos, network.output_infos)
    assert not saved(again, path)


@pytest.fixture
def large(path, monkeypatch):
    """A network that is mapped from a model with external data."""
    monkeypatch.setattr(files, "LARGEST_INSIDE", 2000)
    saved(network_of(lambda x: L.fully_connected(x, random(30, 40)) + random(30), nw.TensorInfo((2, 40))), path)
    return nw.load(path)


def test_external_data_may_replace_the_files_that_it_is_mapped_from(large, path):
    feeds = {"x": random(2, 40)}
    want = [feeds["x"] @ random(30, 40).T + random(30)]
    assert path.stat().st_size < 2000
    assert_same(session(path).run(None, feeds), want)
    large.add_output("z", L.fully_connected(large.tensor("x"), random(20, 40)))
    (old_data,), backup = path.parent.glob("*.data"), shutil.copy(path, path.with_name("backup.onnx"))
    with pytest.warns(UserWarning, match=f"no longer uses '{old_data.name}'"):
        nw.save(large, path)
    assert_same(session(backup).run(None, feeds), want)
    want.append(feeds["x"] @ random(20, 40).T)
    assert_same(session(path).run(None, feeds), want)
    assert_same(on_reference(large, feeds), want)


@pytest.mark.parametrize("failing", [".onnx", ".data"])
def test_a_failure_leaves_the_old_pair_whole(large, path, monkeypatch, failing):
    before, replace = {each: each.read_bytes() for each in path.parent.iterdir()}, type(path).replace

    def refusing(source, target):
        if source.suffix == ".tmp" and target.suffix == failing:
            raise OSError("no room")
        return replace(source, target)

    monkeypatch.setattr(type(path), "replace", refusing)
    large.add_output("z", L.fully_connected(large.tensor("x"), random(20, 40)))
    with pytest.raises(nw.FileError, match="no room"):
        nw.save(large, path)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before


@pytest.mark.parametrize("is_in_body", [False, True])
def test_saving_leaves_no_weights_for_python_to_collect(is_in_body, path):
    weights = normal(40, 30)
    weights.flags.writeable = False  # so that the network uses this very array
    held, (body, inner), (outer, x) = weakref.ref(weights), start(1, 30), start(1, 30)
    body.add_output("y", L.fully_connected(inner, weights))
    outer.add_output("y", *L.if_else(L.reduce_sum(x) > 0, body, lambda x: x @ np.eye(30, 40), [x]))
    gc.disable()
    try:
        nw.save(outer if is_in_body else body, path)
        outer.release_weights()
        body.release_weights()
        del weights
        assert held() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("kind", "opset"), [("int8", 7), ("int16", 18), ("uint16", 18), ("uint32", 18)])
def test_the_extremes_of_no_integers_are_those_of_their_own_type(kind, opset, path):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("n",), kind))
    network.add_output("largest", L.reduce_max(x))
    network.add_output("smallest", L.reduce_min(x))
    network.metadata["onnx.opset_import"] = {"": opset}
    nw.save(network, path)
    for values, wanted in (([], [np.iinfo(kind).min, np.iinfo(kind).max]), ([3, 127, 9], [127, 3])):
        assert [each.item() for each in session(path).run(None, {"x": np.array(values, kind)})] == wanted
