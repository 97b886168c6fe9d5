"""Shapes that `load` is given, and StandIns that become layers once they know their inputs."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.tflite_models import Graph, ints, random, run_litert, write

X = random(3, 1, 4)


def has_stand_ins(network):
    return any(layer.type_name == "StandIn" for layer in network.layers)


def result(network, x=X):
    (y,) = nw.compile(network, backends=["CpuRef"]).run({"x": x}).values()
    return y


def single(folder, name, *operands, x=X, **options):
    graph = Graph()
    given = graph.input(x[:1], name="x", shape_signature=[-1, *x.shape[1:]])
    return write(folder, graph.returning(graph.op(name, [given, *operands], **options)))


def test_shapes_hold_while_the_operators_are_read(tmp_path):
    path = single(tmp_path, "SQUEEZE", Squeeze={})
    np.testing.assert_array_equal(result(nw.load(path, shapes={"x": (3, None, None)})), run_litert(path, [X])[0][0])


def test_an_operator_that_needs_a_size_gets_it_from_an_edit(tmp_path):
    path = single(tmp_path, "SQUEEZE", Squeeze={})
    nw.save(nw.load(path, shapes={"x": ("n", 1, 4)}), saved := tmp_path / "waiting.nw")
    network = nw.load(saved)
    with pytest.raises(nw.UnsupportedError, match="SQUEEZE needs a fixed size"):
        nw.compile(network)
    nw.fix_dimension(network, "n", 3)
    assert not has_stand_ins(network)
    np.testing.assert_array_equal(result(network), run_litert(path, [X])[0][0])


def test_shapes_that_do_not_fit_are_not_blamed_on_the_file(tmp_path):
    path = single(tmp_path, "ADD", random(2, 1, 4))
    with pytest.raises(nw.InvalidArgumentError) as caught:
        nw.load(path, shapes={"x": X.shape})
    assert "repair" not in str(caught.value)


def test_an_input_without_a_rank(tmp_path):
    graph = Graph()
    path = write(tmp_path, graph.returning(graph.op("TRANSPOSE", [graph.input(X[0, 0, 0], name="x"), ints(2, 0, 1)])))
    with pytest.raises(nw.FileError, match=r"no rank for the input 'x'.*shapes="):
        nw.load(path)
    np.testing.assert_array_equal(result(nw.load(path, shapes={"x": ("n", 1, 4)})), run_litert(path, [X])[0][0])


def filtering(folder, first, **custom):
    graph = Graph()
    y = graph.op(first, [graph.input(X, name="x")], graph.tensor(name="first"), **custom)
    y = graph.op("RESHAPE", [y, ints(3, 4)])
    y = graph.op("SVDF", [y, random(2, 4), random(2, 3), random(2), graph.variable([3, 6])], SVDF={"rank": 1})
    return write(folder, graph.returning(y))


def test_what_follows_a_replaced_operator_becomes_layers(tmp_path):
    network = nw.load(filtering(tmp_path, "Negate", custom=b"\1"))
    with network.edit():
        unknown, known = network.tensor("first"), L.negative(network.tensor("x"))
        for reader in unknown.consumers:
            reader.connect(known)
        network.remove_layer(unknown.layer)
    assert not has_stand_ins(network)
    model = nw.compile(network, backends=["CpuRef"])
    for (wanted,) in run_litert(filtering(tmp_path, "NEG"), [X], [X]):
        np.testing.assert_allclose(*model.run({"x": X}).values(), wanted, atol=1e-5)
