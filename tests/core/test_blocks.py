"""Scopes, and networks that are called as blocks."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, run, start

WEIGHTS = normal(40, 4)


def dense():
    return nw.trace(lambda x: L.relu(L.fully_connected(x, WEIGHTS, name="dense"))[:, :4], x=nw.TensorInfo(("n", 4)))


def running_total(x):
    total = L.read_state(x.network.add_constant(0.0), "total")
    L.write_state(total, total + x)
    return total + x


def history(x):
    past = L.read_state(x.network.add_constant(np.zeros(0, np.float32)), "seen", growing={0: "past"})
    L.write_state(past, present := np.concatenate([past, x]))
    return present


def test_scopes_nest_and_leave_inputs_and_outputs_alone():
    network = nw.INetwork()
    with network.scope("outer"):
        x = network.add_input("x", nw.TensorInfo((2,)))
        with network.scope("inner"):
            y = L.add(L.relu(x), 1, name="sum")
            assert network.unique_name("sum") == "sum#1"
        network.add_output("y", -y)
    names = ["x", "outer/inner/relu#1", "outer/inner/sum.right", "outer/inner/sum", "outer/negative#1", "y"]
    assert [layer.name for layer in network.layers] == names
    assert [layer.scope for layer in network.layers] == ["", *["outer/inner"] * 3, "outer", ""]
    assert network.tensor("outer/inner/sum") is y


def test_a_scope_closes_after_an_error():
    network, x = start(2)
    with pytest.raises(nw.ValidationError, match="'block/bad'"), network.scope("block"):
        L.add(x, np.ones(3), name="bad")
    assert L.relu(x).layer.scope == ""


@pytest.mark.parametrize("name", ["", 3, "a;b"])
def test_a_scope_needs_a_name_that_can_be_read_back(name):
    with pytest.raises(nw.InvalidArgumentError, match="scope"):
        nw.INetwork().scope(name)


def test_rewrites_and_files_keep_scopes(tmp_path):
    network, x = start(2, 4)
    with network.scope("block"):
        network.add_output("y", L.softmax(x))
    nw.save(nw.legalize(network, lambda layer: "no" if layer.type_name == "Softmax" else None), tmp_path / "a.nw")
    scopes = [layer.scope for layer in nw.load(tmp_path / "a.nw").layers if layer.computes]
    assert len(scopes) > 3 and set(scopes) == {"block"}


def test_a_block_is_copied_under_each_scope_and_shares_its_weights():
    block, (network, x) = dense(), start("batch", 4)
    before = str(block)
    for name in "ab":
        with network.scope(name):
            x = block(x)
    network.add_output("y", block(block(x)))
    assert x.shape == ("batch", 4) and str(block) == before
    assert list(network.weights()) == ["a/dense.weights", "b/dense.weights", "dense.weights", "dense.weights#1"]
    assert all(np.shares_memory(each, block.weights()["dense.weights"]) for each in network.weights().values())
    expected = feed = normal(3, 4)
    for _ in range(4):
        expected = np.maximum(expected @ WEIGHTS.T, 0)[:, :4]
    np.testing.assert_allclose(run(network, x=feed)[0], expected, rtol=1e-5)


def test_a_blocks_sizes_become_those_of_its_arguments():
    block = nw.trace(lambda x: x.reshape(x.shape[::-1]) * x.shape[0], x=nw.TensorInfo(("a", "b")))
    network = nw.trace(lambda x: block(x[1:]), x=nw.TensorInfo(("b", "a")))
    assert run(network, x=np.ones((3, 5), np.float32))[0].tolist() == [[2] * 2] * 5
    with pytest.raises(nw.ValidationError, match="needs the size a"):
        block(start(None, 2)[1])


def test_a_block_takes_arrays_keywords_and_defaults():
    block = nw.INetwork()
    a, b = (block.add_input(name, nw.TensorInfo((2,))) for name in "ab")
    block.add_output("difference", (a - b) * block.add_input("gain", nw.TensorInfo(()), default=2.0))
    block.add_output("first", a)
    network = nw.trace(lambda x: [*block(x, [1, 2]), block(b=x, a=np.zeros(2), gain=3)[0]], x=nw.TensorInfo((2,)))
    assert [each.tolist() for each in run(network, x=np.float32([5, 5]))] == [[8, 6], [5, 5], [-15, -15]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda block, x: block(x), r"also needs \['b'\]"),
        (lambda block, x: block(x, x, x), "is given 3"),
        (lambda block, x: block(x, a=x), "twice"),
        (lambda block, x: block(x, c=x), "no input 'c'"),
        (lambda block, x: block(x, x > 0), "'b'.*float32.*bool"),
        (lambda block, x: block(x, x[:1]), r"'a' must be float32\[n\]"),
        (lambda block, x: block(x, start(3)[1]), "another network"),
        (lambda block, x: block(np.ones(3), np.ones(3)), r"nw\.compile"),
    ],
)
def test_a_wrong_call_is_refused_and_adds_no_part_of_the_block(call, cause):
    block = nw.trace(lambda a, b: np.exp(a) + b, a=nw.TensorInfo(("n",)), b=nw.TensorInfo(("n",)))
    network, x = start(3)
    with pytest.raises(nw.NetwrightError, match=cause):
        call(block, x)
    assert "exp" not in str(network)


def test_each_scope_and_each_call_has_variables_of_its_own():
    block, (network, x) = nw.trace(running_total, x=nw.TensorInfo(())), start()
    with network.scope("a"):
        network.add_output("function", running_total(x))
    with network.scope("b"):
        network.add_output("branch", L.if_else(x > 0, running_total, L.negative, [x * 2])[0])
    with network.scope("c"):
        network.add_output("block", block(x * 3))
        network.add_output("again", block(x * 4))
    model = nw.compile(network, ["CpuRef"])
    assert [[each.item() for each in model(1)] for _ in range(2)] == [[1, 2, 3, 4], [2, 4, 6, 8]]
    assert sorted(model.state) == ["a/total", "b/total", "c/total", "c/total_1"]


def test_the_variables_of_two_copies_grow_apart():
    block = nw.trace(history, x=nw.TensorInfo(("n",)))
    model = nw.compile(nw.trace(lambda x: (block(x), block(x[:1])), x=nw.TensorInfo((2,))), ["CpuRef"])
    model([1, 2])
    assert [each.tolist() for each in model([3, 4])] == [[1, 2, 3, 4], [1, 3]]


def test_a_block_keeps_its_metadata_and_its_stated_scopes():
    block, (network, x) = dense(), start(1, 4)
    block.layer("dense").metadata.update(scope="encoder", notes=["old"])
    with network.scope("outer"):
        block(x)
    network.layer("outer/dense").metadata["notes"].append("new")
    assert network.layer("outer/dense").scope == "outer/encoder"
    assert block.layer("dense").metadata == {"scope": "encoder", "notes": ["old"]}
