from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import start


def add_to_total(x):
    total = L.read_state(x * 0, "total")
    L.write_state(total, total + x)
    return total


def accumulator(data_type="float32"):
    network, x = start("n", data_type=data_type)
    network.add_output("before", add_to_total(x))
    return network


def step(model, *values, **more):
    return model.run({"x": list(values), **more})["before"].tolist()


def test_state_carries_over_until_it_is_reset():
    model = nw.compile(accumulator())
    assert [step(model, value) for value in (1, 2, 3)] == [[0], [1], [3]]
    assert model.state["total"].tolist() == [6]
    model.reset_state()
    assert step(model, 5) == [0]


def test_state_belongs_to_the_model():
    network, executor = accumulator(), nw.Executor()
    first, second = network.execute_strategy(executor), network.execute_strategy(executor)
    assert [step(first, 1), step(second, 1), step(first, 1)] == [[0], [0], [1]]


def test_another_shape_needs_a_reset():
    model = nw.compile(accumulator())
    step(model, 1)
    with pytest.raises(nw.ExecutionError, match=r"'total' holds float32\[1\].*reset_state"):
        step(model, 1, 2)
    model.reset_state()
    assert step(model, 1, 2) == [0, 0]


def test_a_failed_run_changes_no_state():
    network = accumulator("int32")
    network.add_output("inverse", 1 / network.tensor("x") + 1 / (network.tensor("x") - 7))
    model = nw.compile(network)
    step(model, 1)
    with pytest.raises(nw.ExecutionError, match="divided by zero"):
        step(model, 7)
    assert step(model, 1) == [1]


def test_a_body_shares_the_models_state():
    network, x = start(1)
    (before,) = L.if_else(network.add_input("go", nw.TensorInfo((), "bool")), add_to_total, L.negative, [x])
    network.add_output("before", before)
    model = nw.compile(network)
    assert [step(model, 2, go=go) for go in (True, False, True)] == [[0], [-2], [2]]


def test_threads_lose_no_update():
    model = nw.compile(accumulator())
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: step(model, 1)[0], range(200))) == list(range(200))


def test_a_value_of_another_type_is_refused():
    _, x = start(2)
    with pytest.raises(nw.ValidationError, match=r"'h' is float32\[2\], but is given float32\[3\]"):
        L.write_state(L.read_state(x, "h"), np.ones(3))
