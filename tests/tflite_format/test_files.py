"""Names, shapes, metadata, StandIns and damaged files."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import netwright as nw
from netwright.layers.control import stand_in
from support.tflite_models import Graph, assert_matches_litert, ints, make_model, random, run_netwright, table, write

X, WEIGHTS = random(1, 6), random(8, 6)


def dense(**input_fields):
    graph = Graph()
    inputs = [graph.input(X, name="x", **input_fields), graph.constant(WEIGHTS, name="w"), random(8)]
    options = {"fused_activation_function": 1}
    return graph.returning(graph.op("FULLY_CONNECTED", inputs, graph.tensor(name="y"), FullyConnected=options))


def stand_in_of(network):
    (layer,) = [layer for layer in network.layers if layer.type_name == "StandIn"]
    return layer.descriptor


def test_names_origins_and_mapped_weights(tmp_path):
    path = write(tmp_path, dense())
    network = nw.load(path)
    assert (list(network.input_infos), list(network.output_infos)) == (["x"], ["y"])
    assert network.tensor("y").layer.origin == f"{path.name}: operator 0 (FULLY_CONNECTED)"
    weights = network.tensor("w").constant
    assert np.array_equal(weights, WEIGHTS) and not weights.flags.owndata


@pytest.mark.parametrize("name", ["", "same"])
def test_empty_and_repeated_names(tmp_path, name):
    graph = Graph()
    a, b = graph.input(X, name=name), graph.input(X * 2, name=name)
    first, second = (graph.op(op, [a, b], graph.tensor(name=name)) for op in ("SUB", "MUL"))
    assert_matches_litert(tmp_path, graph.returning(second, a, first, second))


def test_a_size_that_varies_is_named(tmp_path):
    path = assert_matches_litert(tmp_path, dense(shape_signature=[-1, 6]), feeds=[random(5, 6)])
    assert str(nw.load(path).output_infos["y"].shape[0]) == "batch"


@pytest.mark.parametrize(
    ("name", "operands", "options"), [("RESHAPE", [ints(1, 2, 3)], {}), ("SQUEEZE", [], {"Squeeze": {}})]
)
def test_operators_that_hold_only_at_the_stored_shape(tmp_path, name, operands, options):
    graph = Graph()
    y = graph.op(name, [graph.input(X, shape_signature=[-1, 6]), *operands], **options)
    assert_matches_litert(tmp_path, graph.returning(y))


def test_a_shape_that_the_graph_computes_follows_the_batch(tmp_path):
    graph = Graph()
    x = graph.input(X, shape_signature=[-1, 6])
    shape = graph.op("SHAPE", [x], graph.tensor([2], np.int32), Shape={"out_type": 2})
    batch = graph.op("STRIDED_SLICE", [shape, ints(0), ints(1), ints(1)], StridedSlice={"shrink_axis_mask": 1})
    y = graph.op("RESHAPE", [x, graph.op("PACK", [batch, np.int32(3), np.int32(2)], Pack={"values_count": 3})])
    path = assert_matches_litert(tmp_path, graph.returning(y), feeds=[random(5, 6)])
    assert [str(size) for size in nw.load(path).outputs[0].source().info.shape] == ["batch", "3", "2"]


def test_metadata_survives_saving(tmp_path):
    inputs, outputs = [table("TensorMap", name="features")], [table("TensorMap", name="scores", tensor_index=2)]
    signature = table("SignatureDef", signature_key="serve", inputs=inputs, outputs=outputs)
    model = make_model(dense(), description="By hand", signature_defs=[signature])
    model.metadata = [table("Metadata", name="labels", buffer=len(model.buffers))]
    model.buffers.append(table("Buffer", data=[0, 255]))
    nw.save(nw.load(write(tmp_path, model)), tmp_path / "copy.nw")
    assert nw.load(tmp_path / "copy.nw").metadata == {
        "tflite.version": 3,
        "tflite.description": "By hand",
        "tflite.signatures": {"serve": {"inputs": {"features": "x"}, "outputs": {"scores": "y"}}},
        "tflite.metadata.labels": b"\0\xff",
    }


def test_a_buffer_after_the_flatbuffer(tmp_path):
    model = make_model(dense())
    model.buffers[1] = table("Buffer", offset=4096, size=WEIGHTS.nbytes)
    path = write(tmp_path, model)
    with pytest.raises(nw.FileError, match="beyond the end"):
        nw.load(path)
    path.write_bytes(path.read_bytes().ljust(4096, b"\0") + WEIGHTS.tobytes())
    assert np.array_equal(nw.load(path).tensor("w").constant, WEIGHTS)


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_operator_code_serves(tmp_path, unset):
    model = make_model(dense())
    setattr(model.operatorCodes[0], unset, 0)
    [[y]] = run_netwright(write(tmp_path, model), [X])
    np.testing.assert_allclose(y, np.maximum(X @ WEIGHTS.T + random(8), 0), atol=1e-5)


def test_a_custom_operator_is_kept_or_implemented(tmp_path, monkeypatch):
    graph, options = Graph(), flexbuffers.Dumps({"factor": 3.0})
    y = graph.op("Scale", [graph.input(X)], graph.tensor(X.shape), custom=options)
    path = write(tmp_path, graph.returning(graph.op("NEG", [y])))
    kept = stand_in_of(nw.load(path))
    assert (kept.operator, kept.source_format, kept.attributes) == ("Scale", ".tflite", {"factor": 3.0})
    assert kept.tensors[0].array.tobytes() == options
    monkeypatch.setattr(stand_in, "_implementations", {})
    nw.custom_operator("Scale")(lambda x, factor: x * factor)
    assert np.array_equal(run_netwright(path, [X])[0][0], -3 * X)


def test_what_follows_an_output_without_a_shape_awaits_its_type(tmp_path):
    graph = Graph()
    y = graph.op("TRANSPOSE", [graph.op("FlexThing", [graph.input(X)], custom=b"\1"), ints(1, 0)])
    layer = nw.load(write(tmp_path, graph.returning(y))).outputs[0].source().layer
    assert layer.descriptor.refusal == stand_in.AWAITS_TYPES


def test_a_refused_variant_is_named(tmp_path):
    graph = dense()
    graph.table.operators[0].builtinOptions.weightsFormat = 1
    kept = stand_in_of(nw.load(write(tmp_path, graph)))
    assert "weights_format=1" in kept.refusal and kept.attributes["fused_activation_function"] == 1


def test_strings_load_as_stand_ins(tmp_path):
    graph = Graph()
    graph.table.inputs = [graph.tensor([1], "STRING")]
    y = graph.op("EQUAL", graph.table.inputs * 2, graph.tensor([1], bool))
    assert "STRING" in stand_in_of(nw.load(write(tmp_path, graph.returning(y)))).refusal


def test_every_truncation_is_a_file_error(tmp_path):
    content = write(tmp_path, dense()).read_bytes()
    for length in range(0, len(content) - 4, 7):
        (path := tmp_path / f"cut{length}.tflite").write_bytes(content[:length])
        with pytest.raises(nw.FileError, match=path.name):
            nw.load(path)


def test_damage_gives_no_other_exception(tmp_path):
    content, generator = write(tmp_path, dense()).read_bytes(), np.random.default_rng(0)
    refused = 0
    for trial in range(400):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[generator.integers(len(content), size=2)] = generator.integers(256, size=2)
        (path := tmp_path / f"damaged{trial}.tflite").write_bytes(damaged.tobytes())
        try:
            nw.load(path)
        except nw.FileError as error:
            refused += path.name in str(error)
    assert refused > 100
