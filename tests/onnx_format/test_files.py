"""Names, storage, functions, unknown operators and damaged files."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import netwright as nw
from netwright.core import UNKNOWN, FileError, UnsupportedError
from netwright.core.types import storage
from support.onnx_models import (
    assert_matches_onnxruntime,
    layer_types,
    load,
    make_graph,
    make_model,
    one_node,
    random,
    run,
    value_info,
)

X, W = random(3, 4), random(4)


def test_names_and_order(tmp_path):
    nodes = [
        make_node("Add", ["alias", "shared"], ["sum"], "w"),
        make_node("Identity", ["r"], ["alias"], "same"),
        make_node("Identity", ["w"], ["shared"]),
        make_node("Relu", ["x"], ["r"], "same"),
        make_node("Identity", ["sum"], ["y"]),
    ]
    model = make_model(nodes, {"z": X, "x": X}, ["y", "r", "sum"], {"w": W, "unused": W})
    network = load(model, tmp_path)
    np.testing.assert_array_equal(run(network, {"x": X, "z": X})[0], X.clip(0) + W)
    assert (network.inputs.names, network.outputs.names) == (("z", "x"), ("y", "r", "sum"))
    assert network.tensor("r").layer is network.layer("same")
    assert network.tensor("y").layer is network.layer("w")
    assert network.tensor("alias").info.shape == X.shape
    assert [layer.output.name for layer in network.layers if layer.type_name == "Constant"] == ["shared"]
    assert network.layer("w").origin == "model.onnx: Add node 'w'"
    assert layer_types(nw.optimize(network)) == ["Activation", "ElementwiseBinary"]


def test_outputs_that_are_inputs_initializers_or_repeated(tmp_path):
    network = load(make_model([], {"x": X}, ["x", "w", "x"], {"w": W}), tmp_path)
    assert network.outputs.names == ("x", "w", "x#1")
    for got, want in zip(run(network, {"x": X}), [X, W, X], strict=True):
        np.testing.assert_array_equal(got, want)


def test_dimensions_and_metadata(tmp_path):
    model = make_model([], {"x": ("batch", -1, "", "?", None, 0, "a b")}, ["x"], opset=13)
    model.producer_name, model.doc_string = "trainer", "Finds cats."
    helper.set_model_props(model, {"labels": "cat"})
    network = load(model, tmp_path)
    assert network.input_infos["x"].shape == ("batch", *[UNKNOWN] * 4, 0, "a b")
    assert network.name == "graph"
    assert network.metadata == {
        "labels": "cat",
        "onnx.doc_string": "Finds cats.",
        "onnx.ir_version": 10,
        "onnx.opset_import": {"": 13},
        "onnx.producer_name": "trainer",
    }


@pytest.mark.parametrize("indices", [[1, 11], [[0, 1], [2, 3]]])
def test_sparse_initializer(indices, tmp_path):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [3, 4])
    model = make_model([make_node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"], sparse_initializer=[sparse])
    assert_matches_onnxruntime(model, {"x": X}, tmp_path)


def test_a_deep_graph_in_reverse_order(tmp_path):
    nodes = [make_node("Neg", [f"t{index}"], [f"t{index + 1}"]) for index in range(2000)]
    assert len(layer_types(load(make_model(nodes[::-1], {"t0": W}, ["t2000"]), tmp_path))) == 2000


def with_external_weights(location, offset=0):
    model, _ = one_node("Add", 13, X, W)
    weights = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weights, location, offset, W.nbytes)
    weights.ClearField("raw_data")
    return model


def test_very_large_external_data_is_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_READ_WHOLE", 64)
    (tmp_path / "weights.bin").write_bytes(bytes(64) + W.tobytes())
    network = assert_matches_onnxruntime(with_external_weights("weights.bin", 64), {"x0": X}, tmp_path)
    array = network.tensor("x1").constant
    while not isinstance(array, np.memmap):
        array = array.base
    assert array.filename.name == "weights.bin"


@pytest.mark.parametrize(
    ("location", "cause"),
    [("../outer.bin", "outside"), ("link.bin", "outside"), ("gone.bin", "missing"), ("short.bin", "cut short")],
)
def test_bad_external_data(location, cause, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "outer.bin").write_bytes(W.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outer.bin")
    (folder / "short.bin").write_bytes(W.tobytes()[:-1])
    with pytest.raises(FileError, match=f"model.onnx: initializer 'x1'.*{cause}"):
        load(with_external_weights(location), folder)


def local_function(nodes, **fields):
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    return helper.make_function("local", "F", ["a", "top"], ["b"], nodes, imports, **fields)


def test_local_functions(tmp_path):
    leaky = make_node("LeakyRelu", ["a"], ["t"])
    leaky.attribute.append(onnx.AttributeProto(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT))
    body = [leaky, make_node("Clip", ["t", "", "top"], ["b"])]
    function = local_function(body, attribute_protos=[helper.make_attribute("slope", 0.5)])
    nodes = [
        make_node("F", ["x"], ["t"], domain="local", slope=3.0),
        make_node("F", ["t", "limit"], ["y"], "second", domain="local"),
    ]
    model = make_model(nodes, {"x": X}, ["y"], {"limit": np.float32(0.25)}, functions=[function])
    network = load(model, tmp_path)
    np.testing.assert_allclose(run(network, {"x": X})[0], np.where(X < 0, X * 1.5, X.clip(max=0.25)), rtol=1e-6)
    assert network.tensor("y").layer.name == "second"


def test_an_unknown_operator_is_kept_whole(tmp_path):
    attributes = {
        "count": 3,
        "limits": [0.5, np.inf],
        "raw": b"\xff",
        "table": numpy_helper.from_array(W),
        "words": helper.make_tensor("", onnx.TensorProto.STRING, [1], [b"a"]),
        "body": make_graph([make_node("Relu", ["x"], ["r"])], {}, ["r"]),
    }
    node = make_node("Foo", ["", "x"], ["spare", "y"], "foo", domain="com.acme", **attributes)
    nw.save(
        load(make_model([node], {"x": ("n", 4)}, [value_info("y", ["n", "found"])]), tmp_path), tmp_path / "saved.nw"
    )
    layer = nw.load(tmp_path / "saved.nw").layer("foo")
    kept, parameters = layer.descriptor, json.loads(layer.descriptor.parameters)
    assert (kept.operator, kept.source_format) == ("com.acme.Foo", ".onnx")
    assert [str(slot.info) for slot in layer.outputs] == ["undeclared", "float32[n, ?]"]
    assert [source and source.name for source in layer.sources] == [None, "x", "x"]
    assert (parameters["attribute_types"]["count"], parameters["captured"]) == ("INT", ["x"])
    saved = kept.attributes
    assert (saved["count"], saved["limits"]) == (3, [0.5, np.inf])
    assert saved["raw"].encode(errors="surrogateescape") == b"\xff"
    np.testing.assert_array_equal(saved["table"], W)
    assert (
        onnx.AttributeProto.FromString(kept.tensors[saved["words"]["proto"]].array.tobytes()).t == attributes["words"]
    )
    assert layer_types(saved["body"]) == ["Activation"]


def test_a_refused_variant_takes_its_type_from_inference(tmp_path):
    node = make_node("Resize", ["x", "", "scales"], ["y"], mode="lanczos")
    network = load(make_model([node], {"x": (2, 4)}, ["y"], {"scales": np.float32([1, 2])}), tmp_path)
    layer = network.tensor("y").layer
    assert layer.output.info.shape == (2, 8)
    assert json.loads(layer.descriptor.parameters)["refusal"] == "Netwright lacks Resize with mode='lanczos'"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([make_node("Relu", ["gone"], ["y"], "n")], "Relu node 'n'.*'gone'"),
        ([make_node("Add", ["x"], ["y"], "n")], "Add node 'n'.*needs 2"),
        ([make_node("Concat", ["x"], ["y"])], "Concat node of 'y'.*lacks the attribute 'axis'"),
        ([make_node("Flatten", ["x"], ["y"], axis=1.0)], "'axis' must be INT"),
        ([make_node("Relu", ["x"], ["y"], alpha=1.0)], "no attribute 'alpha'"),
        ([make_node("MatMul", ["x", "x"], ["y"], "n")], "MatMul node 'n'"),
        ([make_node("Relu", ["y"], ["y"], "n")], "cycle: Relu node 'n'"),
        (
            [make_node("Abs", ["x"], ["a"]), make_node("Neg", ["b"], ["y"], "n"), make_node("Exp", ["b"], ["b"], "e")],
            "cycle: Neg node 'n', Exp node 'e';",
        ),
        ([make_node("Relu", ["x"], ["y"])] * 2, "produced twice"),
        ([make_node("F", ["x"], ["y"], domain="local")], "calls itself"),
        ([], "'y' is neither"),
    ],
)
def test_invalid_nodes(nodes, message, tmp_path):
    recursive = local_function([make_node("F", ["a"], ["b"], domain="local")])
    with pytest.raises(FileError, match=f"model.onnx.*{message}"):
        load(make_model(nodes, {"x": X}, ["y"], functions=[recursive]), tmp_path)


def with_large_initializers():
    weights = {"a": random(64, 64), "small": W, "b": random(64, 64) + 1}
    return make_model([], {}, list(weights), weights), weights


def field(key, content):
    return bytes([key]) + TensorProto(raw_data=content).SerializeToString()[1:]


@pytest.mark.parametrize(
    "tail",
    [
        b"",
        b"\xa3\x06\xa4\x06",  # an empty group, which is protobuf's old form of a message
        b"\xa0\x06" + b"\xff" * 9 + b"\x01\xa1\x06" + bytes(8) + b"\xa5\x06" + bytes(4),  # unknown numbers
    ],
    ids=["plain", "group", "numbers"],
)
def test_large_initializers_are_read_as_protobuf_reads_them(tail, tmp_path):
    model, weights = with_large_initializers()
    # A second `graph` merges with the first, and the last of two `raw_data` counts.
    weights["c"] = random(64, 64) + 2
    twice = numpy_helper.from_array(weights["a"], "c").SerializeToString() + field(0x4A, weights["c"].tobytes())
    more = field(0x2A, twice) + onnx.GraphProto(output=[onnx.ValueInfoProto(name="c")]).SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString() + field(0x3A, more) + tail)
    assert onnx.load(path).graph.initializer[-1].raw_data == weights["c"].tobytes()
    network = nw.load(path)
    for name, values in weights.items():
        np.testing.assert_array_equal(network.outputs[name].source().constant, values)


def test_a_large_initializer_of_a_type_that_we_lack_keeps_its_data(tmp_path):
    values, model = random(64, 64).astype(np.complex64), make_model([make_node("Identity", ["w"], ["y"])], {}, ["y"])
    model.graph.initializer.append(numpy_helper.from_array(values, "w"))
    nw.save(load(model, tmp_path), tmp_path / "again.onnx")
    assert values.tobytes() in (tmp_path / "again.onnx").read_bytes()


def test_a_file_that_is_cut_short_among_large_initializers(tmp_path):
    data, path = with_large_initializers()[0].SerializeToString(), tmp_path / "model.onnx"
    for length in range(1, len(data), 997):
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match="cut short"):
            nw.load(path)


def test_missing_empty_and_truncated_files(tmp_path):
    data, path = one_node("Add", 13, X, W)[0].SerializeToString(), tmp_path / "model.onnx"
    for length in range(len(data) + 1):
        with pytest.raises(FileError, match=r"model\.onnx"):
            nw.load(path)
        path.write_bytes(data[:length])


@pytest.mark.slow
def test_damaged_bytes_raise_only_our_errors(tmp_path):
    model, _ = one_node("Conv", 13, random(1, 2, 3, 3), random(1, 2, 1, 1), pads=[1] * 4, auto_pad="NOTSET")
    data, path, rng = model.SerializeToString(), tmp_path / "model.onnx", np.random.default_rng(0)
    for position in list(range(len(data))) * 4:
        path.write_bytes(data[:position] + rng.bytes(1) + data[position + 1 :])
        try:
            network = nw.load(path)
        except (FileError, UnsupportedError) as error:
            assert "model.onnx" in str(error)
        else:
            nw.validate(network)
