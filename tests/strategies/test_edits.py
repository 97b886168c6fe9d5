from contextlib import contextmanager

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L

X = np.float32([[-1, 2, -3, 4]])


def run(network, **inputs):
    return nw.compile(network, backends=["CpuRef"], optimize=False).run(inputs)


def network_of(build, shape=(1, 4)):
    network = nw.INetwork()
    network.add_output("y", build(network.add_input("x", nw.TensorInfo(shape))))
    return network


def residual(shape=(1, 4)):
    return network_of(lambda x: L.add(L.relu(x, name="relu"), L.multiply(x, 3, name="triple"), name="sum"), shape)


def counter():
    network = nw.INetwork()
    total = L.read_state(network.add_constant(0.0), "total", name="read")
    L.write_state(total, total + network.add_input("x", nw.TensorInfo(())), name="write")
    network.add_output("y", total)
    return network


def three_runs(network):
    model = nw.compile(network, backends=["CpuRef"])
    return [model.run({"x": 1})["y"] for _ in range(3)]


def state_of(network):
    return str(network), network.layers, [(s.name, s.info) for layer in network.layers for s in layer.outputs]


@contextmanager
def refused(network, match):
    before = state_of(network)
    with pytest.raises(nw.NetwrightError, match=match):
        yield
    assert state_of(network) == before
    nw.validate(network)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda n: nw.insert_after(n, "x", lambda x: x + 1), np.maximum(X + 1, 0) + 3 * (X + 1)),
        (lambda n: nw.insert_after(n, "y", lambda x: x * x), (np.maximum(X, 0) + 3 * X) ** 2),
        (lambda n: nw.insert_before(n, "relu", lambda x: -x), np.maximum(-X, 0) + 3 * X),
        (lambda n: nw.insert_before(n, n.layer("sum").inputs[1], L.relu), 4 * np.maximum(X, 0)),
        (lambda n: nw.replace(n, "triple", L.tanh), np.maximum(X, 0) + np.tanh(X)),
        (lambda n: nw.replace(n, n.layer("sum"), lambda a, b: a - b), np.maximum(X, 0) - 3 * X),
        (lambda n: nw.replace(n, "relu", lambda x: 2), 2 + 3 * X),
        (lambda n: nw.remove(n, "triple"), np.maximum(X, 0) + X),
        (lambda n: nw.remove(n, "sum", slot=1), 3 * X),
        (lambda n: nw.rewire(n, "relu", "triple"), 6 * X),
    ],
)
def test_edits_alone_and_in_a_group(edit, expected):
    alone, grouped = residual(), residual()
    edit(alone)
    with grouped.edit():
        edit(grouped)
    for network in (alone, grouped):
        np.testing.assert_allclose(run(network, x=X)["y"], expected, rtol=1e-6)


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize(
    ("edit", "match"),
    [
        (lambda n: nw.insert_after(n, "relu", lambda x: L.tile(x, (1, 2))), "'sum'"),
        (lambda n: nw.insert_before(n, "relu", lambda x: L.tile(x, (1, 2))), "'sum'"),
        (lambda n: nw.insert_after(n, "relu", lambda x: x + n.tensor("sum")), "cycle"),
        (lambda n: nw.insert_after(n, "y", lambda x: L.reshape(x, ("other", -1))), "'other'"),
        (lambda n: nw.insert_after(n, "relu", lambda x: None), "must return"),
        (lambda n: nw.insert_after(n, residual().tensor("x"), L.relu), "another network"),
        (lambda n: nw.rewire(n, "x", "sum"), "cycle"),
        (lambda n: nw.replace(n, "sum", L.relu), "must take the inputs"),
        (lambda n: nw.remove(n, "sum"), "several inputs"),
        (lambda n: nw.remove(n, "x"), "still read"),
        (lambda n: nw.rename_layer(n, "relu", "sum"), "taken"),
        (lambda n: nw.fix_dimension(n, "batch", 2), "no dimension 'batch'"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, match, copied):
    network, expected = residual().copy() if copied else residual(), residual()
    with pytest.raises(nw.NetwrightError, match=match):
        edit(network)
    assert str(network) == str(expected)
    with refused(network, match):
        edit(network)


def test_types_follow_through_a_residual():
    network = network_of(lambda x: L.relu(L.tanh(L.tanh(L.tanh(x))) + x))
    nw.validate(network)
    nw.insert_after(network, "x", lambda x: L.tile(x, (1, 2)))
    assert network.output_infos["y"].shape == (1, 8)


def test_a_group_may_pass_through_invalid_states():
    network = residual()
    with refused(network, "'sum'"), network.edit():
        nw.rename_output(network, "y", "z")
        nw.insert_after(network, "relu", lambda x: L.tile(x, (1, 2)))
    with network.edit():
        for name in ("relu", "triple"):
            nw.insert_after(network, name, lambda x: L.tile(x, (1, 2)))
    assert network.output_infos["y"].shape == (1, 8)


def test_names_are_inherited_and_unread_layers_go():
    network = residual()
    assert nw.replace(network, "triple", L.tanh) is network.tensor("triple") is network.layer("triple").output
    assert "Constant" not in {layer.type_name for layer in network.layers}
    nw.rewire(network, "triple", "x")
    network.add_input("spare", nw.TensorInfo(()))
    assert [layer.name for layer in nw.remove_unused(network, inputs=True)] == ["triple", "spare"]


def test_only_layers_whose_inputs_change_type_are_inferred(monkeypatch):
    network = network_of(lambda x: L.reduce_sum(L.relu(x, name="first"), 1))
    for _ in range(50):
        nw.insert_after(network, "y", L.tanh)
    nw.validate(network)
    calls, infer = [], nw.BaseDescriptor.output_infos
    monkeypatch.setattr(nw.BaseDescriptor, "output_infos", lambda *args: calls.append(args) or infer(*args))
    nw.replace(network, "first", L.sigmoid)
    nw.insert_after(network, "x", lambda x: L.tile(x, (1, 2)))
    nw.validate(network)
    assert len(calls) < 10


def branching():
    def build(x):
        flag = x.network.add_input("flag", nw.TensorInfo((), "bool"))
        (y,) = L.if_else(flag, lambda t: L.relu(t, name="inner"), lambda t: L.reshape(-t, (1, 4)), [x], name="if")
        return L.relu(y, name="outer")

    return network_of(build)


def test_a_strategy_edits_what_it_visits_in_bodies_too():
    class Swap(nw.IStrategy):
        def execute_strategy(self, layer, descriptor, constants, name, binding_id):
            if layer.type_name == "Activation":
                nw.insert_after(layer.network, nw.replace(layer.network, layer, L.tanh), lambda x: x * 2)

    network = branching()
    network.execute_strategy(Swap(), nested=True)
    np.testing.assert_allclose(run(network, x=X, flag=True)["y"], 2 * np.tanh(2 * np.tanh(X)), rtol=1e-6)


def test_a_body_is_checked_against_the_layer_that_holds_it():
    network = branching()
    body = network.layer("if").bodies["then_branch"]
    for _ in range(2):
        with refused(network, "'if'"):
            nw.insert_after(body, "inner", lambda x: L.cast(x, "int32"))
    with refused(network, "'if'"), network.edit():
        nw.insert_after(body, "inner", lambda x: L.cast(x, "int32"))


def test_a_group_of_edits_in_a_new_body_reaches_its_holder():
    network = branching()
    with pytest.raises(nw.ValidationError, match="'if'"), network.edit():
        nw.insert_after(network.layer("if").bodies["then_branch"], "inner", lambda x: L.cast(x, "int32"))


def test_state_stays_sound():
    network = counter()
    with refused(network, "remove it first"):
        nw.remove(network, "read")
    with refused(network, "'write'"):
        nw.insert_before(network, "write", lambda x: L.cast(x, "int32"), "value")
    assert nw.remove_unused(network) == []
    assert three_runs(nw.extract(network)) == [0, 1, 2]
    assert three_runs(nw.join(network, network)) == [0, 0, 1]
    nw.insert_after(network, "read", lambda x: x * 2)
    assert network.layer("write").source("state") is network.tensor("read")
    assert three_runs(network) == [0, 2, 6]


def test_renaming_and_fixing():
    network = network_of(lambda x: L.reshape(x, ("n", 2, -1), name="fold"), ("n", None))
    nw.rename_input(network, "x", "in")
    nw.rename_output(network, "y", "out")
    nw.rename_tensor(network, "fold", "folded")
    nw.rename_dimension(network, "n", "batch")
    assert network.tensor("folded").info.shape[:2] == ("batch", 2)
    with refused(network, "'fold'"):
        nw.fix_input_shape(network, "in", (3, 5))
    nw.fix_input_shape(network, "in", (None, 6))
    nw.fix_dimension(network, "batch", 3)
    assert network.output_infos["out"].shape == (3, 2, 3)
    nw.fix_input_shape(network, "in", (5, 8))
    assert network.output_infos["out"].shape == (5, 2, 4)


def test_extract():
    network = residual()
    piece = nw.extract(network, ["triple", "relu"], "y")
    assert piece.inputs.names == ("triple", "relu")
    np.testing.assert_array_equal(run(piece, relu=X, triple=2 * X)["y"], 3 * X)
    np.testing.assert_array_equal(run(nw.extract(network, outputs="triple"), x=X)["triple"], 3 * X)
    with refused(network, "also needs 'x'"):
        nw.extract(network, ["relu"], ["sum"])


def test_a_piece_runs_where_its_size_was_derived():
    network = network_of(lambda x: L.relu(L.tile(x, (3, 1), name="tall")), ("n", 4))
    np.testing.assert_array_equal(run(nw.extract(network, "tall"), tall=X)["y"], np.maximum(X, 0))


def test_join():
    first, second = (
        residual(("batch", 4)),
        network_of(lambda x: L.reshape(L.relu(x, name="relu"), ("n", 2, 2)), ("n", 4)),
    )
    second.add_output("extra", second.add_input("other", nw.TensorInfo(("n", "batch"))))
    before = state_of(first), state_of(second)
    joined = nw.join(first, second, {"y": "x"})
    assert (state_of(first), state_of(second)) == before
    assert joined.input_infos["other"].shape == ("batch", "batch_1")
    np.testing.assert_array_equal(run(joined, x=X, other=X)["y"], 4 * np.maximum(X, 0).reshape(1, 2, 2))
    assert nw.join(first, residual((2, 4))).input_infos["x"].shape == (2, 4)
    with refused(first, "give `connections`"):
        nw.join(first, second)
    with refused(first, r"takes float32\[1, 5\]"):
        nw.join(first, residual((1, 5)))
