import numpy as np
import pytest

import netwright as nw
from netwright import layers as L


def inputs(*infos):
    network = nw.INetwork()
    return [network.add_input(f"x{index}", nw.TensorInfo(*info)) for index, info in enumerate(infos)]


def run(slot, *arrays):
    slot.network.add_output("y", slot)
    model = nw.compile(slot.network, backends=["CpuRef"])
    return model.run(dict(zip(model.input_names, arrays, strict=True)))["y"]


def ones(*shape):
    return np.ones(shape, np.float32)


def go_on(*results):
    return np.array(True), *results


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: L.lstm(x, ones(16, 9), ones(16, 4)), r"input_weights of the input gate.*\[4, 3\]"),
        (lambda x: L.lstm(x, [ones(4, 3)] * 3, ones(16, 4)), "list of 4 tensors"),
        (lambda x: L.lstm(x, [None, *ones(3, 4, 3)], ones(16, 4)), "left out, and wholly"),
        (lambda x: L.lstm(x, ones(16, 3), ones(16, 4), cell_clip=0), "None for no clipping"),
        (lambda x: L.lstm(x, ones(16, 3), ones(16, 4), hidden=ones(5, 4)), "one row of state for each sequence"),
        (lambda x: L.lstm_cell(x, ones(16, 3), ones(16, 4)), "`lstm` takes sequences"),
        (lambda x: L.gru(x, ones(4, 3), ones(4, 4)), r"gates \* units"),
        (lambda x: L.loop(lambda i, x: go_on(x), [x]), "never ends"),
        (lambda x: L.loop(lambda i, x: go_on(i), [x], trip_count=2), "keep its type and rank"),
        (lambda x: L.loop(lambda i, x: (x, x), [x], trip_count=2), "must be bool"),
        (lambda x: L.scan(L.add, [], [x, x], axes=(0, 1)), "must be equal"),
    ],
)
def test_refusals(build, message):
    (x,) = inputs([(2, 5, 3)])
    with pytest.raises(nw.ValidationError, match=message):
        build(x)
    assert len(x.network.layers) == 1


def test_a_length_beyond_the_sequence_is_an_error():
    (x,) = inputs([(1, 2, 3)])
    with pytest.raises(nw.NetwrightError, match="between 0 and 2"):
        run(L.rnn(x, ones(4, 3), ones(4, 4), sequence_lengths=[3])[0], ones(1, 2, 3))


def test_scanning_sequences_that_turn_out_unequal_is_an_error():
    a, b = inputs([("n",)], [("m",)])
    with pytest.raises(nw.NetwrightError):
        run(L.scan(lambda a, b: a + b, [], [a, b])[0], ones(2), ones(3))


def test_stacked_results_must_keep_their_shape():
    (x,) = inputs([(1,)])
    _, history = L.loop(lambda i, x: go_on(L.concat([x, x], 0), x), [x], trip_count=2)
    with pytest.raises(nw.NetwrightError, match="must keep its shape"):
        run(history, ones(1))


def test_a_while_loop_of_networks_may_change_their_named_sizes():
    (tested,), (grown,), (x,) = inputs([("n",)]), inputs([("n",)]), inputs([(1,)])
    tested.network.add_output("go_on", L.less(L.size_of(tested), 5))
    grown.network.add_output("next", L.concat([grown, grown + 1], 0))
    (y,) = L.while_loop(tested.network, grown.network, [x])
    assert run(y, ones(1)).tolist() == [1, 2, 2, 3, 2, 3, 3, 4]


@pytest.mark.parametrize(("size", "expected"), [(1, [3]), (2, [2, 2])])
def test_a_branch_that_is_not_taken_need_not_fit_the_sizes(size, expected):
    (x,), (single,) = inputs([("n",)]), inputs([(1,)])
    single.network.add_output("y", single * 3)
    (y,) = L.if_else(L.equal(L.size_of(x), 1), single.network, lambda x: x * 2, [x])
    assert run(y, ones(size)).tolist() == expected


def test_nested_loops_grow_sizes_of_their_own():
    def inner(i, value, piece):
        return go_on(L.concat([value, piece], 0))

    def outer(i, value):
        return go_on(*L.loop(inner, [value], [value], trip_count=i + 1))

    (x,) = inputs([("n",)])
    (y,) = L.loop(outer, [x], trip_count=3)
    assert run(y, np.float32([1, 2])).tolist() == [1, 2] * (2 * 3 * 4)
