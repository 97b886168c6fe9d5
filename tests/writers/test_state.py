"""In a format without state, each variable is a further input and output."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.growing import appending, assert_appends, masked, pieces
from support.networks import normal, start
from support.onnx_runtime import session

pytestmark = pytest.mark.filterwarnings("ignore:.*keeps nothing between runs")
X = normal(2, 3)


def running_sum(initial, batch=2):
    network, x = start(batch, 3)
    total = L.read_state(initial(x), "total")
    L.write_state(total, total + x)
    network.add_output("y", total * 2)
    return network


def constant(values):
    return lambda x: x.network.add_constant(np.float32(values))


INITIALS = {
    "zeros": (constant(np.zeros((2, 3))), 2, 0),
    "values": (constant(normal(2, 3, seed=1)), 2, normal(2, 3, seed=1)),
    "broadcast": (lambda x: L.broadcast_to(constant(1.5)(x), x.info.shape), "batch", 1.5),
    "filled": (lambda x: L.fill(L.shape_of(x), -1.0), "batch", -1),
}


@pytest.mark.parametrize("kind", INITIALS)
def test_onnx_runtime_carries_the_state_and_loading_restores_it(kind, tmp_path):
    initial, batch, first = INITIALS[kind]
    with pytest.warns(UserWarning, match=r"last inputs, 'total'.*last outputs, 'total\.next'") as said:
        nw.save(running_sum(initial, batch), path := tmp_path / "m.onnx")
    assert said[0].filename == __file__
    peer, total, loaded = session(path), np.full((2, 3), first, "f"), nw.load(path)
    assert [each.name for each in peer.get_inputs()] == ["x", "total"]
    assert (loaded.inputs.names, loaded.outputs.names) == (("x",), ("y",))
    model = nw.compile(loaded, ["CpuRef"])
    for run in range(3):
        y, total = peer.run(["y", "total.next"], {"x": X, "total": total})
        for result in (y, model.run({"x": X})["y"]):
            np.testing.assert_allclose(result, np.broadcast_to(2 * (first + run * X), (2, 3)), atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 3), (2, 1, 3), (2, 5, 3)])
@pytest.mark.parametrize("suffix", ["onnx", "armnn"])
def test_an_lstm_goes_on_where_the_last_run_ended(shape, suffix, tmp_path):
    network, x = start(*shape)
    zeros = network.add_constant(np.zeros((2, 4), "f"))
    hidden, cell = L.read_state(zeros, "hidden"), L.read_state(zeros, "cell")
    y, *last = L.lstm(x, normal(16, 3), normal(16, 4), normal(16), hidden=hidden, cell=cell)
    L.write_state(hidden, last[0])
    L.write_state(cell, last[1])
    network.add_output("y", y)
    nw.save(network, path := tmp_path / f"m.{suffix}")
    original, feeds = nw.compile(network, ["CpuRef"]), {"x": normal(*shape)}
    state = {"hidden": np.zeros((2, 4), "f"), "cell": np.zeros((2, 4), "f")}
    for _ in range(3):
        if suffix == "onnx":
            y, state["hidden"], state["cell"] = session(path).run(None, feeds | state)
        else:
            y, state["hidden"], state["cell"] = nw.compile(nw.load(path), ["CpuRef"]).run(feeds | state).values()
        np.testing.assert_allclose(y, original.run(feeds)["y"], atol=1e-5)


def test_variables_may_swap_and_be_named_like_inputs(tmp_path):
    network, x = start(2, 3)
    a, b = L.read_state(constant(np.ones((2, 3)))(x), "x"), L.read_state(constant(np.zeros((2, 3)))(x), "y")
    L.write_state(a, b)
    L.write_state(b, a)
    network.add_output("y", a * x)
    nw.save(network, path := tmp_path / "m.onnx")
    assert [each.name for each in session(path).get_inputs()] == ["x", "x_1", "y_1"]
    model = nw.compile(nw.load(path), ["CpuRef"])
    assert [model.run({"x": X})["y"][0, 0] for _ in range(3)] == [X[0, 0], 0, X[0, 0]]


def test_a_variable_that_is_never_written_keeps_its_initial_value(tmp_path, recwarn):
    network, x = start(2, 3)
    network.add_output("y", L.read_state(x * 3, "v"))
    nw.save(network, path := tmp_path / "m.onnx")
    np.testing.assert_array_equal(session(path).run(None, {"x": X})[0], X * 3)
    assert not recwarn


@pytest.mark.parametrize(
    ("initial", "name", "cause"),
    [
        (lambda x: x * 2, "m.onnx", "initial value depends on the inputs"),
        (constant(np.ones((2, 3))), "m.armnn", "no place for the initial value of 'total'"),
    ],
)
def test_a_state_whose_start_would_be_lost_is_refused(initial, name, cause, tmp_path):
    with pytest.raises(nw.UnsupportedError, match=cause):
        nw.save(running_sum(initial), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_onnx_runtime_carries_a_growing_variable_and_loading_restores_it(tmp_path):
    with pytest.warns(UserWarning, match="zeros, of length 0 on an axis that grows"):
        nw.save(appending(axis=-2), path := tmp_path / "m.onnx")
    peer, rows, given = session(path), np.zeros((0, 2), "f"), pieces(2, 1, 3)
    for piece in given:
        y, rows = peer.run(["y", "rows.next"], {"x": piece, "rows": rows})
    np.testing.assert_array_equal(y, np.concatenate(given))
    assert_appends(nw.load(path))


def test_onnx_keeps_a_mask_that_shares_the_length(tmp_path):
    nw.save(masked(), path := tmp_path / "m.onnx")
    model, given = nw.compile(nw.load(path), ["CpuRef"]), pieces(2, 1)
    found = [model.run({"x": x, "mask": np.ones((length, 1))})["y"] for x, length in zip(given, (2, 3), strict=True)]
    np.testing.assert_allclose(found[1], np.concatenate(given).sum(0), atol=1e-6)


def test_onnx_keeps_the_first_rows_of_a_growing_variable(tmp_path):
    network, x = start("new", 3)
    past = L.read_state(network.add_constant(X), "rows", growing={0: "past"})
    L.write_state(past, rows := L.concat([past, x], 0))
    network.add_output("y", rows)
    nw.save(network, path := tmp_path / "m.onnx")
    np.testing.assert_array_equal(nw.compile(nw.load(path), ["CpuRef"]).run({"x": -X})["y"], np.concatenate([X, -X]))


@pytest.mark.parametrize("suffix", ["tflite", "armnn"])
def test_a_format_whose_variables_have_one_shape_refuses_one_that_grows(suffix, tmp_path):
    network = appending()
    nw.fix_dimension(network, "new", 1)
    with pytest.raises(nw.UnsupportedError, match=r"the variable 'rows' grows.*state_to_io"):
        nw.save(network, path := tmp_path / f"m.{suffix}")
    nw.state_to_io(network)
    nw.fix_dimension(network, "past", 2)
    nw.save(network, path)
    results = nw.compile(nw.load(path), ["CpuRef"]).run({"x": X[:1, :2], "rows": X[:, 1:]})
    np.testing.assert_array_equal(results["y"], np.concatenate([X[:, 1:], X[:1, :2]]))
