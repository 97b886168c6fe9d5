import contextlib

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netwright as nw
from netwright import layers as L
from support.networks import normal, run, start


@pytest.fixture
def network():
    network, x = start(1, 3)
    hidden = L.relu(L.fully_connected(x, normal(6, 3), name="first"), name="hidden")
    network.add_output("y", L.fully_connected(hidden, normal(2, 6), name="second"))
    return network


def test_an_edit_may_pass_through_invalid_states(network):
    with network.edit():
        network.layer("first").inputs["weights"].connect(normal(6, 3)[:4])
        assert network.tensor("hidden").info.shape == (1, 4)
        network.layer("second").inputs["weights"].connect(normal(2, 6)[:, :4])
    x = normal(1, 3)
    expected = np.maximum(x @ normal(6, 3)[:4].T, 0) @ normal(2, 6)[:, :4].T
    np.testing.assert_allclose(run(network, x=x)[0], expected, rtol=1e-5)
    assert [layer.name for layer in network.layers if layer.type_name == "Constant"] == [
        "first.weights",
        "second.weights",
    ]


def test_an_edit_that_ends_invalid_is_rolled_back(network):
    layers, text = network.layers, str(network)
    with pytest.raises(nw.ValidationError, match="'second'"), network.edit():
        network.layer("first").inputs["weights"].connect(normal(4, 3))
        network.layer("hidden").name = "renamed"
        network.metadata["pruned"] = True
        L.tanh(network.tensor("x"))
    assert (network.layers, str(network), network.metadata) == (layers, text, {})


def test_any_exception_rolls_back(network):
    text = str(network)
    with pytest.raises(KeyboardInterrupt), network.edit():
        network.remove_layer("hidden")
        raise KeyboardInterrupt
    assert str(network) == text
    nw.validate(network)


def test_only_the_outermost_edit_validates(network):
    slot = network.layer("second").inputs[0]
    with network.edit():
        with network.edit():
            slot.disconnect()
        with contextlib.suppress(ZeroDivisionError), network.edit():
            network.remove_layer("first")
            raise ZeroDivisionError
        slot.connect(network.tensor("first"))
    assert slot.source.layer.name == "first"


def test_outside_an_edit_nothing_is_checked_until_validate(network):
    slot = network.layer("second").inputs[0]
    slot.connect(network.tensor("x"))
    with pytest.raises(nw.ValidationError, match="take 6 features"):
        nw.validate(network)
    slot.connect(network.tensor("hidden"))
    nw.validate(network)


def test_replacing_a_shared_constant_leaves_its_other_readers_alone():
    network, x = start(2)
    shared = network.add_constant([1.0, 2.0])
    first = (x + shared).layer
    network.add_output("a", first.output)
    network.add_output("b", x * shared)
    first.inputs[1].connect([5, 5])
    assert [y.tolist() for y in run(network, x=[1, 1])] == [[6, 6], [1, 2]]


def test_a_replaced_constant_can_be_connected_again(network):
    slot = network.layer("first").inputs["weights"]
    old = slot.source
    slot.connect(np.zeros((6, 3)))
    slot.connect(old)
    np.testing.assert_array_equal(slot.constant, normal(6, 3))
    nw.validate(network)


def test_a_descriptor_can_be_changed_but_not_its_slots(network):
    hidden = network.layer("hidden")
    hidden.descriptor = L.ActivationDescriptor(function="tanh")
    assert "function=tanh" in str(network)
    with pytest.raises(nw.NetwrightError, match="other slots"):
        hidden.descriptor = L.FullyConnectedDescriptor()


def test_an_edit_covers_bodies():
    network, x = start(4)
    (y,) = L.if_else(network.add_input("c", nw.TensorInfo((), "bool")), L.relu, L.tanh, [x], name="choose")
    network.add_output("y", y)
    body, text = y.layer.bodies["then_branch"], str(network)
    with pytest.raises(nw.ValidationError, match="agree in type and rank"), network.edit():
        body.outputs[0].inputs[0].connect(L.reshape(body.inputs[0].output, (2, 2)))
    assert str(network) == text
    with body.edit():
        body.outputs[0].inputs[0].connect(L.pad(body.inputs[0].output, [(0, 1)]))
    assert y.info.shape == (None,)


def random_edit(network, draw):
    layers = list(network.graph)
    layer = draw(st.sampled_from(layers))
    tensor = draw(st.sampled_from([slot for each in layers for slot in each.outputs]))
    slots = [slot for each in layers for slot in each.inputs]
    slot = draw(st.sampled_from(slots)) if slots else None
    edits = [
        lambda: slot and slot.connect(tensor),
        lambda: slot and slot.connect(np.ones(draw(st.integers(1, 3)))),
        lambda: slot and slot.disconnect(),
        lambda: layer.type_name == "Input" or network.remove_layer(layer),
        lambda: L.concat([tensor, tensor], axis=0),
        lambda: tensor + 1,
        lambda: setattr(tensor, "name", draw(st.sampled_from(["a", "add#1", "x"]))),
        lambda: setattr(layer, "name", draw(st.sampled_from(["a", "add#2"]))),
        lambda: tensor.info,
    ]
    with contextlib.suppress(nw.NetwrightError):
        draw(st.sampled_from(edits))()


@given(st.data())
def test_after_random_edits_types_are_current_and_rollback_is_exact(data):
    network, x = start(2)
    network.add_output("y", L.relu(x + 1) * L.tanh(x))
    before = str(network)
    with contextlib.suppress(ZeroDivisionError), network.edit():
        for _ in range(data.draw(st.integers(1, 12))):
            random_edit(network, data.draw)
        if nx.is_directed_acyclic_graph(network.graph):
            assert str(network) == str(network.copy())  # a copy infers everything afresh
        raise ZeroDivisionError
    assert str(network) == before
    nw.validate(network)
