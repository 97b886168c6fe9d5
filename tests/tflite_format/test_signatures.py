"""Files with several entry points, judged by LiteRT at its default settings."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import netwright as nw
from netwright import layers as L
from netwright.formats.tflite.reading.source import Source
from support.tflite_models import Graph, ints, make_model, random, table, write

X, WEIGHTS = random(1, 64), random(64, 64)


def signed(*more_graphs, **graphs):
    """A model whose signatures call their input x and their output y."""

    def names(name, indices):
        return [table("TensorMap", name=name, tensor_index=index) for index in indices]

    model = make_model(*graphs.values(), *more_graphs)
    model.signatureDefs = [
        table(
            "SignatureDef",
            signature_key=key,
            subgraph_index=index,
            inputs=names("x", graph.table.inputs),
            outputs=names("y", graph.table.outputs),
        )
        for index, (key, graph) in enumerate(graphs.items())
    ]
    return model


def unary(name):
    graph = Graph(name.lower())
    return graph.returning(graph.op(name, [graph.input(X)], graph.tensor(X.shape)))


def calls(path, *keys):
    interpreter = Interpreter(str(path))
    runners = {key: interpreter.get_signature_runner(key) for key in keys}
    return [runners[key](x=X).get("y", X) for key in keys]


def rewritten(path, through_nw=True):
    network = nw.optimize(nw.load(path))
    if through_nw:
        nw.save(network, path.with_suffix(".nw"))
        network = nw.load(path.with_suffix(".nw"))
    nw.save(network, again := path.with_name("again.tflite"))
    return again


@pytest.mark.parametrize("through_nw", [False, True])
def test_signatures_are_kept_and_share_their_weights(tmp_path, through_nw):
    graphs = {"encode": Graph(), "decode": Graph()}
    for activation, graph in enumerate(graphs.values()):
        options = {"fused_activation_function": activation}
        y = graph.op("FULLY_CONNECTED", [graph.input(X), WEIGHTS, None], graph.tensor(X.shape), FullyConnected=options)
        graph.returning(y)
    model = signed(**graphs)
    model.subgraphs[1].tensors[2].buffer = model.subgraphs[0].tensors[2].buffer
    again = rewritten(path := write(tmp_path, model), through_nw)
    assert Interpreter(str(again)).get_signature_list() == Interpreter(str(path)).get_signature_list()
    np.testing.assert_array_equal(calls(again, *graphs), calls(path, *graphs))
    assert again.stat().st_size < 1.5 * WEIGHTS.nbytes


@pytest.mark.parametrize("suffix", [".tflite", ".nw"])
def test_one_is_picked_or_else_a_conversion_is_refused(tmp_path, suffix):
    original = write(tmp_path, signed(encode=unary("NEG"), decode=unary("ABS")))
    nw.save(nw.load(original), path := tmp_path / f"both{suffix}")
    with pytest.raises(nw.UnsupportedError, match=r"decode.*signature="):
        nw.save(nw.load(path), tmp_path / "lossy.onnx")
    with pytest.raises(nw.NotFoundError, match="decode"):
        nw.load(path, signature="decoder")
    for key, wanted in [("encode", -X), ("decode", abs(X))]:
        nw.save(picked := nw.load(path, signature=key), tmp_path / "one.onnx")
        nw.save(picked, one := tmp_path / "one.tflite")
        assert list(Interpreter(str(one)).get_signature_list()) == [key]
        np.testing.assert_array_equal(calls(one, key)[0], wanted)


def handle(graph):
    return graph.op("VAR_HANDLE", [], graph.tensor(dtype="RESOURCE"), VarHandle={"shared_name": "total"})


def accumulating_model(every_one_initializes):
    graphs, initializer = {"add": Graph(), "scale": Graph(), "set": Graph()}, Graph("init")
    first = initializer.op("FILL", [ints(*X.shape), np.float32(3)], initializer.tensor(X.shape))
    initializer.op("ASSIGN_VARIABLE", [handle(initializer), first], [])
    for key, graph in graphs.items():
        if every_one_initializes or key == "add":
            graph.op("CALL_ONCE", [], [], CallOnce={"init_subgraph_index": 3})
        value, total = graph.input(X), handle(graph)
        if key != "set":
            held = graph.op("READ_VARIABLE", [total], graph.tensor(X.shape))
            graph.returning(value := graph.op("ADD" if key == "add" else "MUL", [held, value], graph.tensor(X.shape)))
        if key != "scale":
            graph.op("ASSIGN_VARIABLE", [total, value], [])
    return signed(initializer, **graphs)


@pytest.mark.parametrize("every_one_initializes", [True, False])
def test_variables_stay_shared(tmp_path, every_one_initializes):
    path, order = write(tmp_path, accumulating_model(every_one_initializes)), ["add", "scale", "add", "set", "scale"]
    wanted = calls(path, *order)
    np.testing.assert_allclose(wanted[1], (3 + X) * X)
    np.testing.assert_array_equal(calls(rewritten(rewritten(path)), *order), wanted)
    (alone,) = nw.compile(picked := nw.load(path, signature="scale")).run({picked.inputs[0].name: X}).values()
    np.testing.assert_array_equal(alone, 3 * X)


def test_variable_tensors_of_one_name_stay_apart(tmp_path):
    graphs = {"first": Graph(), "second": Graph()}
    for graph in graphs.values():
        inputs = [graph.input(X), random(2, 64), random(2, 3), random(2), graph.variable([1, 6])]
        graph.returning(graph.op("SVDF", inputs, SVDF={"rank": 1}))
    path, order = write(tmp_path, signed(**graphs)), ["first", "second", "first"]
    np.testing.assert_allclose(calls(rewritten(path), *order), calls(path, *order), atol=1e-4)


def test_subgraphs_without_a_signature_or_a_caller_are_kept(tmp_path):
    again = rewritten(write(tmp_path, unary("NEG"), unary("ABS")))
    subgraphs = Source(again).file.subgraphs
    assert [[operator.name for operator in graph.operators] for graph in subgraphs] == [["NEG"], ["ABS"]]
    assert Interpreter(str(again)).get_signature_list() == {}
    assert list(nw.load(again).other_signatures) == ["abs"]
    assert not nw.load(again, signature="neg").other_signatures


def built(function):
    network = nw.INetwork()
    network.add_output("y", function(network.add_input("x", nw.TensorInfo(X.shape))))
    return network


def test_networks_are_joined_with_their_bodies(tmp_path):
    def branching(first, second):
        return built(lambda x: L.if_else(L.reduce_max(x) > 0.0, built(first), built(second), [x])[0])

    network = branching(L.negative, L.relu)
    network.other_signatures["other"] = branching(L.absolute, L.relu)
    nw.save(network, path := tmp_path / "joined.tflite")
    np.testing.assert_array_equal(calls(path, "serving_default", "other"), [-X, abs(X)])


def test_what_cannot_be_joined_is_refused(tmp_path):
    def stateful(first):
        return built(lambda x: x + L.read_state(x.network.add_constant(first), "total"))

    for key, other, cause in [
        ("serving_default", built(L.relu), "two of its signatures"),
        ("other", stateful(2.0), "'total'.*different first values"),
        ("other", built(lambda x: L.stand_in([x], "Foo", [x.info])[0]), r"other_signatures\['other'\]"),
    ]:
        network = stateful(1.0)
        network.other_signatures[key] = other
        with pytest.raises(nw.UnsupportedError, match=cause):
            nw.save(network, tmp_path / "joined.tflite")


def test_an_old_nw_file_forgets_the_signatures_that_it_does_not_hold(tmp_path):
    network, names = built(L.negative), {"inputs": {"x": "x"}, "outputs": {"y": "y"}}
    network.metadata["tflite.signatures"] = {"held": {"subgraph": 0, **names}, "absent": {"subgraph": 1, **names}}
    nw.save(network, old := tmp_path / "old.nw")
    with pytest.raises(nw.NotFoundError, match=r"choose from 'held'$"):
        nw.load(old, signature="absent")
    nw.save(nw.load(old), path := tmp_path / "new.tflite")
    assert list(Interpreter(str(path)).get_signature_list()) == ["held"]
