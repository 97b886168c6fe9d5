"""`nw.state_to_io` and `nw.io_to_state`."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.growing import appending, assert_appends, pieces
from support.networks import normal, run, start, types

PAIRS = {"keys": "keys_out", "values": "values_out"}


def decoder(past=("batch", "past", 2), new=("batch", "new", 2), **options):
    """As an exporter writes one: each cache is an input and an output."""
    network, x = start(*new, **options)
    for name in PAIRS:
        cache = network.add_input(name, x.info.with_shape(past))
        network.add_output(PAIRS[name], L.concat([cache, x], 1))
    network.add_output("y", L.concat([layer.source() for layer in network.outputs], 2))
    return network


def last_result(network, given):
    model = nw.compile(network)
    return [model.run({"x": each})["y"] for each in given][-1]


@pytest.mark.parametrize(
    ("past", "new"),
    [
        (("batch", "past", 2), ("batch", "new", 2)),
        ((3, "past", 2), (3, "new", 2)),
        ((3, None, 2), (3, None, 2)),
        (("batch", "past", 2), ("batch", None, 2)),
    ],
)
def test_caches_become_variables_that_grow(past, new, tmp_path):
    network, given = decoder(past, new), [normal(3, length, 2) for length in (2, 1, 4)]
    nw.io_to_state(network, PAIRS)
    assert (network.inputs.names, network.outputs.names) == (("x",), ("y",))
    for write in (layer for layer in network.layers if layer.type_name == "WriteState"):
        assert (write.descriptor.growing_axis, write.source(1).layer.source()) == (1, write.source(0))
    nw.save(network, path := tmp_path / "m.nw")
    np.testing.assert_array_equal(last_result(nw.load(path), given), np.tile(np.concatenate(given, 1), 2))


@pytest.mark.parametrize("rows", [1, 3])
def test_initial_values_survive_the_way_there_and_back(rows):
    network, keys, x = decoder(), normal(rows, 2, 2), normal(3, 1, 2)
    nw.io_to_state(network, PAIRS, {"keys": keys, "values": -keys})
    expected = np.concatenate([np.broadcast_to(np.dstack([keys, -keys]), (3, 2, 4)), np.tile(x, 2)], 1)
    np.testing.assert_array_equal(last_result(network, [x]), expected)
    carried = nw.state_to_io(network)
    np.testing.assert_array_equal(
        run(network, x=x, **{e.input: e.first_value({"batch": 3}) for e in carried})[0], expected
    )
    nw.io_to_state(network, carried)
    np.testing.assert_array_equal(last_result(network, [x]), expected)


def test_the_two_are_inverses():
    network = appending()
    (carried,) = nw.state_to_io(network)
    assert (carried.input, carried.output, carried.growing_axis) == ("rows", "rows.next", 0)
    assert (types(network), carried.first_value().shape) == (["Concat"], (0, 2))
    first, second = pieces(2, 1)
    for result in run(network, x=second, rows=first):
        np.testing.assert_array_equal(result, np.concatenate([first, second]))
    nw.rename_dimension(network, "past", "seen")
    nw.io_to_state(network, [carried])
    assert (types(network), str(network.output_infos["y"])) == (types(appending()), "float32[new + seen, 2]")
    assert_appends(network)


def summing(default=None):
    network, x = start("batch", 2)
    total = network.add_input("total", x.info, default=default)
    network.add_output("next", total + x)
    network.add_output("y", total)
    return network


@pytest.mark.parametrize(
    ("default", "initial", "first"),
    [
        (None, None, 0),
        (None, {"total": 2}, 2),
        (None, {"total": [[1, 2]]}, [1, 2]),
        (np.float32([[3, 4]]), None, [3, 4]),
    ],
)
def test_a_variable_of_one_shape_follows_the_batch(default, initial, first):
    network, x = summing(default), normal(3, 2)
    nw.io_to_state(network, {"total": "next"}, initial)
    np.testing.assert_allclose(last_result(network, [x, x, x]), 2 * x + first, atol=1e-6)


def test_a_batch_that_inference_loses_does_not_grow():
    network, x = start("batch", 1, 2)
    past = network.add_input("keys", nw.TensorInfo(("batch", "past", 2)))
    present = L.reshape(L.concat([past, x], 1), network.add_input("shape", nw.TensorInfo((3,), "int64")))
    network.add_output("keys_out", present)
    nw.io_to_state(network, {"keys": "keys_out"})
    assert [each.growing_axis for each in nw.state_to_io(network)] == [1]


def test_a_quantized_variable_starts_at_its_zero_point():
    network, x = start(2, data_type="int8", quantization=nw.Quantization(0.5, 7))
    network.add_output("y", network.add_input("last", x.info))
    network.add_output("next", x)
    nw.io_to_state(network, {"last": "next"})
    model = nw.compile(network)
    assert [model.run({"x": [1, 2]})["y"].tolist() for _ in range(2)] == [[7, 7], [1, 2]]


def test_pairs_may_swap_or_share_an_output():
    network, x = start()
    a, b, c = (network.add_input(name, x.info) for name in "abc")
    for name, tensor in {"old_a": a, "old_b": b, "y": L.stack([a, b, c])}.items():
        network.add_output(name, tensor)
    nw.io_to_state(network, {"a": "old_b", "b": "old_a", "c": "old_a"}, {"a": 1, "b": 2})
    model = nw.compile(network)
    assert [model.run({"x": 0})["y"].tolist() for _ in range(3)] == [[1, 2, 0], [2, 1, 1], [1, 2, 2]]


def test_a_growing_variable_that_nothing_writes_keeps_its_length():
    network, x = start()
    rows = L.read_state(network.add_constant(np.float32([1, 2])), "rows", growing={0: "past"})
    network.add_output("y", L.broadcast_to(x, ["past"]) + rows)
    assert nw.state_to_io(network) == []
    assert run(network, x=1)[0].tolist() == [2, 3]


def with_pair(before, after, data_type="float32"):
    network, _ = start("new")
    network.add_input("past", nw.TensorInfo(before))
    network.add_output("present", L.cast(network.add_input("source", nw.TensorInfo(after)), data_type))
    return network


def with_variable():
    network = with_pair((2,), (2,))
    L.read_state(network.tensor("x"), "past")
    return network


ONE = {"past": "present"}
REFUSALS = {
    "no input .*'key'": (decoder, {"key": "keys_out"}, None),
    "no output .*'out'": (decoder, {"keys": "out"}, None),
    "no paired input .*'x'": (decoder, PAIRS, {"x": 0}),
    "`pairs` is a dict": (decoder, [("keys", "keys_out")], None),
    "`initial` maps": (decoder, PAIRS, 0),
    r"initial value has the shape \[1, 2, 3\]": (decoder, PAIRS, {"keys": normal(1, 2, 3)}),
    "has the type int32": (decoder, PAIRS, {"keys": np.int32(0)}),
    "'past' starts as 0 for 'values', but as 2": (decoder, PAIRS, {"keys": normal(1, 2, 2)}),
    r"the axes \[0, 1\] would grow": (lambda: with_pair(("a", "b"), ("c", "d")), ONE, None),
    r"'present' is float32\[3\]": (lambda: with_pair((2,), (3,)), ONE, None),
    r"is float32\[2, 1\]; pair it": (lambda: with_pair((2,), (2, 1)), ONE, None),
    r"'present' is int32\[2\]": (lambda: with_pair((2,), (2,), "int32"), ONE, None),
    "a variable 'past' exists": (with_variable, ONE, None),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_says_why_and_changes_nothing(cause):
    build, pairs, initial = REFUSALS[cause]
    before = str(network := build())
    with pytest.raises(nw.NetwrightError, match=cause):
        nw.io_to_state(network, pairs, initial)
    assert str(network) == before


def test_a_size_that_no_input_gives_comes_from_the_initial_value():
    network, x = start()
    network.add_output("next", y := network.add_input("total", nw.TensorInfo(("rows",))) + x)
    network.add_output("y", y)
    with pytest.raises(nw.InvalidArgumentError, match=r"no remaining input gives the size rows.*`initial`"):
        nw.io_to_state(network, {"total": "next"})
    nw.io_to_state(network, {"total": "next"}, {"total": [1, 2]})
    assert last_result(network, [1, 1]).tolist() == [3, 4]
