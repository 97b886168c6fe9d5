"""Control flow and variables against LiteRT."""

import numpy as np
import pytest

import netwright as nw
from support.tflite_models import Graph, assert_matches_litert, ints, random, write

X = random(2, 3)


def applying(name):
    graph = Graph(name)
    return graph.returning(graph.op(name, [graph.input(X)]))


def handle(graph):
    return graph.op("VAR_HANDLE", [], graph.tensor(dtype="RESOURCE"), VarHandle={"shared_name": "total"})


def accumulate(graph, x):
    variable = handle(graph)
    total = graph.op("ADD", [graph.op("READ_VARIABLE", [variable], graph.tensor(X.shape)), x])
    graph.op("ASSIGN_VARIABLE", [variable, total], [])
    return total


def initializer():
    graph = Graph("init")
    graph.op("ASSIGN_VARIABLE", [handle(graph), X * 5], [])
    return graph


def counting(main, update):
    """A WHILE that updates X three times: its result, and subgraphs 1 and 2."""
    condition, body = Graph("condition"), Graph("body")
    count, _ = condition.input(ints(0)), condition.input(X)
    condition.returning(condition.op("LESS", [count, ints(3)], condition.tensor(dtype=bool)))
    body.returning(body.op("ADD", [body.input(ints(0)), ints(1)]), update(body, body.input(X)))
    outputs = [main.tensor([1], np.int32), main.tensor(X.shape)]
    options = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    main.op("WHILE", [main.input(ints(0)), main.input(X)], outputs, While=options)
    return outputs[1], condition, body


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("is_fed", [False, True])
def test_if(tmp_path, flag, is_fed):
    main = Graph()
    inputs = [main.input(np.array([flag])) if is_fed else np.array([flag]), main.input(X)]
    y = main.op("IF", inputs, main.tensor(X.shape), If={"then_subgraph_index": 1, "else_subgraph_index": 2})
    assert_matches_litert(tmp_path, main.returning(y), applying("EXP"), applying("NEG"))


@pytest.mark.parametrize(
    "update",
    [lambda body, x: body.op("SIN", [x]), lambda body, x: body.op("CONCATENATION", [x, x], Concatenation={})],
    ids=["steady", "growing"],
)
def test_while(tmp_path, update):
    main = Graph()
    y, *bodies = counting(main, update)
    assert_matches_litert(tmp_path, main.returning(y), *bodies)


def test_a_variable_lasts_between_runs(tmp_path):
    main = Graph()
    main.op("CALL_ONCE", [], [], CallOnce={"init_subgraph_index": 1})
    assert_matches_litert(tmp_path, main.returning(accumulate(main, main.input(X))), initializer(), runs=3)


def test_a_body_shares_variables(tmp_path):
    main = Graph()
    main.op("CALL_ONCE", [], [], CallOnce={"init_subgraph_index": 3})
    y, *bodies = counting(main, accumulate)
    assert_matches_litert(tmp_path, main.returning(accumulate(main, y)), *bodies, initializer(), runs=2)


def test_a_composite_is_its_decomposition(tmp_path):
    main = Graph()
    options = {"name": "acme.exp", "decomposition_subgraph_index": 1, "composite_attributes": [0]}
    y = main.op("STABLEHLO_COMPOSITE", [main.input(X)], main.tensor(X.shape), StableHLOComposite=options)
    assert_matches_litert(tmp_path, main.returning(y), applying("EXP"))


def test_a_subgraph_that_calls_itself(tmp_path):
    main = Graph()
    y = main.op("STABLEHLO_COMPOSITE", [main.input(X)], StableHLOComposite={"decomposition_subgraph_index": 0})
    with pytest.raises(nw.FileError, match="calls itself"):
        nw.load(write(tmp_path, main.returning(y)))


def test_svdf_remembers_its_features(tmp_path):
    main = Graph()
    inputs = [main.input(X), random(6, 3), random(6, 4), random(3), main.variable((2, 24))]
    y = main.op("SVDF", inputs, SVDF={"rank": 2, "fused_activation_function": 1})
    assert_matches_litert(tmp_path, main.returning(y), runs=5)
