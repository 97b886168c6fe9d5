"""Small files that ask for a great deal are refused before it is made, and each limit can be changed."""

import struct
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
from flatbuffers import Builder, flexbuffers
from onnx import helper, numpy_helper
from onnx.helper import make_node
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from support import armnn_models, onnx_models, tflite_models
from support.commands import fail, succeed
from support.fuzzing import SUFFIXES
from support.mutations import with_graph
from support.tflite_models import table

X = np.ones(2, np.float32)


def assert_refused_at_once(path, cause):
    with pytest.raises(nw.FileError, match=f"{path.name}: .*{cause}"):
        nw.load(path)  # this one also imports the reader
    tracemalloc.start()
    try:
        with pytest.raises(nw.FileError):
            nw.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def onnx_file(folder, *arguments, **fields):
    (path := folder / "model.onnx").write_bytes(onnx_models.make_model(*arguments, **fields).SerializeToString())
    return path


def saved(path, build=L.relu, shape=(1, 2, 3, 4)):
    network = nw.INetwork()
    network.add_output("y", build(network.add_input("x", nw.TensorInfo(shape))))
    nw.save(network, path)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("limit", "needed"), [("rank", 4), ("layers", 3), ("tensor_bytes", 96)])
def test_a_limit_admits_exactly_its_value(tmp_path, suffix, limit, needed):
    path = saved(tmp_path / f"model{suffix}")
    assert len(nw.load(path, limits=nw.Limits(**{limit: needed})).layers) == 3
    with pytest.raises(nw.FileError, match=rf"{path.name}: .*limit of {needed - 1};.*Limits\({limit}=N\)"):
        nw.load(path, limits=nw.Limits(**{limit: needed - 1}))


def nested(depth):
    def build(x):
        return L.if_else(L.greater(x, 0.0), nested(depth - 1), L.relu, [x])[0]

    return build if depth else L.tanh


@pytest.mark.parametrize("suffix", [".nw", ".onnx", ".tflite"])
def test_nesting(tmp_path, suffix):
    path = saved(tmp_path / f"model{suffix}", nested(3), (1,))
    nw.validate(nw.load(path, limits=nw.Limits(nesting=3)))
    with pytest.raises(nw.FileError, match="nested 3 deep"):
        nw.load(path, limits=nw.Limits(nesting=2))


def test_limits_hold_for_files_alone(tmp_path):
    path = saved(tmp_path / "model.nw", shape=(1,) * 40)
    assert_refused_at_once(path, "40 axes")
    assert nw.load(path, limits=nw.Limits(rank=40)).output_infos["y"].rank == 40
    assert nw.TensorInfo((1,) * 50).rank == 50


def test_stored_weights_of_any_size_pass(tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(2**33)  # a hole, which takes no room
    weights = onnx.TensorProto(name="w", dims=[2**31], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="weights")
    model = onnx_models.make_model([make_node("Add", ["x", "w"], ["y"])], {"x": [1]}, ["y"])
    model.graph.initializer.append(weights)
    assert onnx_models.load(model, tmp_path).tensor("w").info.nbytes == 2**33


def test_wrong_limits(tmp_path):
    for value in (-1, 1.5, "3", None, True):
        with pytest.raises(nw.InvalidArgumentError, match="'rank' is an integer"):
            nw.Limits(rank=value)
    with pytest.raises(nw.InvalidArgumentError, match="takes a Limits"):
        nw.load(tmp_path / "model.nw", limits={"rank": 3})


def test_the_command_line(tmp_path):
    path = str(saved(tmp_path / "model.nw", shape=(1,) * 40))
    assert "--limit rank=N" in fail("validate", path)
    assert succeed("--limit", "rank=40", "--limit", "layers=3", "validate", path) == [f"{path} is valid"]
    assert "--limit rank=N" in fail("validate", path)
    for mistake, remedy in {"rnak=40": "'rank'", "rank": "NAME=N"}.items():
        result = CliRunner().invoke(app, ["--limit", mistake, "validate", path])
        assert result.exit_code == 2
        assert remedy in result.stderr


def chain_of_functions(folder, depth, calls):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    functions = [helper.make_function("local", "F0", ["t0"], ["t1"], [make_node("Identity", ["t0"], ["t1"])], opsets)]
    for level in range(depth):
        nodes = [make_node(f"F{level}", [f"t{at}"], [f"t{at + 1}"], domain="local") for at in range(calls)]
        functions.append(helper.make_function("local", f"F{level + 1}", ["t0"], [f"t{calls}"], nodes, opsets))
    return onnx_file(
        folder, [make_node(f"F{depth}", ["x"], ["y"], domain="local")], {"x": X}, ["y"], functions=functions
    )


def test_functions_that_multiply_or_nest(tmp_path):
    assert_refused_at_once(chain_of_functions(tmp_path, 30, 2), "nodes once its calls are inlined")
    assert_refused_at_once(path := chain_of_functions(tmp_path, 40, 1), "nested 33 deep")
    assert list(nw.load(path, limits=nw.Limits(nesting=41)).output_infos) == ["y"]
    with pytest.raises(nw.FileError, match=r"model\.onnx: .*recursion limit"):
        nw.load(chain_of_functions(tmp_path, 2000, 1), limits=nw.Limits(nesting=5000))


def test_subgraphs_that_multiply(tmp_path):
    graphs = [tflite_models.Graph() for _ in range(30)]
    for index, graph in enumerate(graphs, 1):
        x = graph.input(X)
        for _ in range(2 * (index < len(graphs))):
            x = graph.op("STABLEHLO_COMPOSITE", [x], StableHLOComposite={"decomposition_subgraph_index": index})
        graph.returning(x)
    assert_refused_at_once(tflite_models.write(tmp_path, *graphs), "nodes once its calls are inlined")


def test_a_body_that_is_used_twice(tmp_path):
    def share(graph):
        next(each for each in graph["network"]["layers"] if each["type"] == "If")["parameters"]["else_branch"] = 0

    (path := tmp_path / "shared.nw").write_bytes(
        with_graph(saved(tmp_path / "a.nw", nested(1), (1,)).read_bytes(), share)
    )
    assert_refused_at_once(path, "one body twice")


def test_a_split_into_countless_parts(tmp_path):
    nodes = [make_node("SplitToSequence", ["x"], ["y"])]
    assert_refused_at_once(onnx_file(tmp_path, nodes, {"x": [10**9]}, ["y"]), "parts in one split")


def test_a_sparse_onnx_tensor(tmp_path):
    values, indices = numpy_helper.from_array(X, "w"), numpy_helper.from_array(np.arange(2))
    sparse = [helper.make_sparse_tensor(values, indices, [2**30])]
    path = onnx_file(tmp_path, [make_node("Add", ["x", "w"], ["y"])], {"x": [1]}, ["y"], sparse_initializer=sparse)
    assert_refused_at_once(path, "initializer 'w'.*sparse.*4,294,967,296 bytes")


def folded(folder, size, operand):
    nodes = [
        make_node("ConstantOfShape", ["size"], ["zeros"]),
        make_node("Add", [operand, "zeros"], ["sum"]),
        make_node("ReduceSum", ["sum"], ["total"]),
        make_node("Cast", ["total"], ["shape"], to=onnx.TensorProto.INT64),
        make_node("Expand", ["x", "shape"], ["y"]),
    ]
    return onnx_file(folder, nodes, {"x": [1]}, ["y"], {"size": [size], "one": X[:1]})


def test_constants_that_are_computed_while_loading(tmp_path):
    assert nw.load(folded(tmp_path, 100, "one")).output_infos["y"].shape == (100,)
    assert_refused_at_once(folded(tmp_path, 2**30, "one"), "constants that it computes")
    assert nw.load(folded(tmp_path, 2**30, "x")).output_infos["y"].rank == 1  # it depends on the input


@pytest.mark.parametrize(("size", "cause"), [(2**30, "made dense"), (2**26, "more values than it stores")])
def test_a_sparse_tflite_tensor(tmp_path, size, cause):
    graph, levels = tflite_models.Graph(), [table("DimensionMetadata", dense_size=size)]
    sparsity = table("SparsityParameters", traversal_order=[0], dim_metadata=levels)
    y = graph.op("ADD", [graph.input(X[:1]), graph.constant(X, shape=[size], sparsity=sparsity)])
    assert_refused_at_once(tflite_models.write(tmp_path, graph.returning(y)), cause)


def test_tflite_data_that_no_buffer_holds(tmp_path):
    graph = tflite_models.Graph()
    y = graph.op("ADD", [graph.input(X[:1]), graph.variable([2**30])])
    assert_refused_at_once(tflite_models.write(tmp_path, graph.returning(y)), "first value of a variable")
    graph = tflite_models.Graph()
    y = graph.op("MATRIX_DIAG", [graph.input(np.ones(2**16, np.float32))])
    assert_refused_at_once(tflite_models.write(tmp_path, graph.returning(y)), "mask of a diagonal")


def test_files_appended_to_a_tflite_model(tmp_path):
    path = saved(tmp_path / "model.tflite")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels", bytes(2**24))
    assert len(nw.load(path, limits=nw.Limits(expanded_bytes=2**24)).metadata["tflite.file.labels"]) == 2**24
    before, mark, directory = path.read_bytes().rpartition(b"PK\1\2")
    for declared, cause in ((2**31, "files appended to it, it expands"), (10, "appended to it are damaged")):
        path.write_bytes(before + mark + directory.replace(struct.pack("<I", 2**24), struct.pack("<I", declared)))
        assert_refused_at_once(path, cause)


def test_tables_that_point_to_the_same_data(tmp_path, monkeypatch):
    def shared(builder, text, made={}, create=Builder.CreateString):  # noqa: B006
        return made.get((builder, text)) or made.setdefault((builder, text), create(builder, text))

    monkeypatch.setattr(Builder, "CreateString", shared)
    armnn, tflite, name = armnn_models.Graph(), tflite_models.Graph(), "n" * 100_000
    for _ in range(200):
        armnn.output(armnn.input(armnn_models.info([1]), name))
        tflite.returning(tflite.input(X, name=name))
    for path in (armnn.write(tmp_path), tflite_models.write(tmp_path, tflite)):
        assert_refused_at_once(path, "more than a file of its size can hold")


@pytest.mark.slow
def test_custom_options_that_multiply(tmp_path):
    """A FlexBuffers map whose one value is 40 levels of vectors, each holding the one below twice."""
    vector, options = 10 << 2, b"k\0" + bytes([2, 0, 0, 0, 0])
    options += bytes([2, 5, 6, vector, vector]) * 40
    options += bytes([1, len(options) + 1, 1, 1, 1, 9, vector, 2, 9 << 2, 1])
    assert flexbuffers.GetRoot(options).AsMap["k"].AsVector[1].IsVector
    graph = tflite_models.Graph()
    y = graph.op("Acme", [graph.input(X)], graph.tensor([2]), custom=options)
    (layer,) = (each for each in nw.load(tflite_models.write(tmp_path, graph.returning(y))).layers if each.computes)
    assert layer.descriptor.attributes == {}
