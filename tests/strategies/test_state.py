import copy
import operator
import pickle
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


@pytest.mark.parametrize(
    "change",
    [
        lambda state: operator.setitem(state, "total", np.float32([9])),
        lambda state: operator.setitem(state, "other", np.float32([9])),
        lambda state: operator.setitem(state["total"], ..., 9),
        lambda state: operator.setitem(state["total"][:1], 0, 9),
        lambda state: operator.iadd(state["total"], 9),
        lambda state: np.add.at(state["total"], [0], 9),
        lambda state: operator.delitem(state, "total"),
        lambda state: operator.ior(state, {"total": 9}),
        lambda state: state.update(total=9),
        lambda state: state.clear(),
    ],
)
def test_assigning_into_the_state_is_refused_with_a_remedy(change):
    model = nw.compile(accumulator(), ["CpuRef"])
    step(model, 1)
    with pytest.raises(nw.InvalidArgumentError, match=r"read-only copy.*`model.set_state`"):
        change(model.state)
    assert step(model, 0) == [1]


def test_the_state_is_a_snapshot_whose_copies_can_be_edited():
    model = nw.compile(accumulator(), ["CpuRef"])
    assert model.state == {}
    step(model, 1)
    state = model.state
    assert model.run({"x": state["total"]})["before"].tolist() == [1]
    copies = [each["total"] for each in (state.copy(), copy.deepcopy(state), pickle.loads(pickle.dumps(state)))]
    for array in [*copies, state["total"].copy(), state["total"] + 0]:
        array += 1
        array[0] *= 3
        assert array.tolist() == [6]
    assert repr(state) == "{'total': array([1.], dtype=float32)}"
    assert step(model, 0) == [2]


def test_a_callback_can_read_the_state_but_not_run_or_reset_its_model():
    model, seen = nw.compile(accumulator(), ["CpuRef"]), []
    step(model, 1)
    model.run({"x": [0]}, debug=lambda *_: seen.append(model.state["total"].item()))
    assert set(seen) == {1}
    for misuse in (model.reset_state, lambda: step(model, 1)):
        with pytest.raises(nw.InvalidArgumentError, match="inside one of its own runs"):
            model.run({"x": [5]}, debug=lambda *_, misuse=misuse: misuse())
    assert step(model, 0) == [1]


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
    network.add_output("inverse", 1 // network.tensor("x") + 1 // (network.tensor("x") - 7))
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
