import copy
import pickle

import networkx as nx
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, run, start


def test_both_edges_of_a_square_are_in_the_graph():
    network, x = start(2)
    square = (x * x).layer
    assert [key for _, _, key in network.graph.in_edges(square, keys=True)] == list(square.inputs)
    assert x.consumers == tuple(square.inputs)
    assert x.sole_consumer is None


def test_the_graph_is_a_live_read_only_view():
    network, x = start(2)
    graph = network.graph
    y = L.relu(L.tanh(x))
    assert nx.shortest_path_length(graph, x.layer, y.layer) == 2
    with pytest.raises(nx.NetworkXError):
        graph.remove_node(y.layer)


def test_equal_layers_stay_distinct_with_their_own_names_and_guids():
    network, x = start(2)
    first, second = L.relu(x).layer, L.relu(x).layer
    assert first.descriptor == second.descriptor
    assert (first.name, second.name) == ("relu#1", "relu#2")
    assert len({layer.guid for layer in network.layers}) == 3


def test_rewiring_keeps_the_order_of_inputs():
    network, x = start(2)
    difference = (x - 1).layer
    network.add_output("y", difference.output)
    difference.inputs[0].connect(x * 10)
    assert [layer.name for layer in network.layers if layer.computes] == ["multiply#1", "subtract#1"]
    assert run(network, x=[1, 2])[0].tolist() == [9, 19]


def test_inputs_outputs_and_layers_each_have_their_own_names():
    network, x = start(2)
    y = L.relu(x, name="x")
    network.add_output("x", y)
    assert network.layer("x") is y.layer
    assert network.inputs["x"] is x.layer
    assert network.outputs["x"].source() is y
    assert network.tensor("x") is x
    assert y.name != "x"
    for repeat in (
        lambda: L.relu(x, name="x"),
        lambda: network.add_output("x", y),
        lambda: network.add_input("x", x.info),
        lambda: setattr(y, "name", "x"),
    ):
        with pytest.raises(nw.NetwrightError, match="'x' is taken"):
            repeat()


def test_a_default_tensor_name_gives_way_to_a_chosen_one():
    network, x = start(2)
    first, second = L.relu(x, name="a"), L.tanh(x)
    second.name = "a"
    assert network.tensor("a") is second
    assert network.tensor(first.name) is first


def test_binding_ids_are_counted_or_chosen():
    network = nw.INetwork()
    info = nw.TensorInfo((1,))
    slots = [network.add_input("a", info, binding_id=1), network.add_input("b", info), network.add_input("c", info)]
    network.add_output("y", slots[0])
    assert [layer.binding_id for layer in network.layers] == [1, 0, 2, 0]
    with pytest.raises(nw.NetwrightError, match="binding id 2, which is taken"):
        network.add_input("d", info, binding_id=2)


def test_a_missing_name_offers_the_nearest():
    network, x = start(2)
    for index in range(12):
        x = L.relu(x, name=f"block{index}")
    with pytest.raises(nw.NotFoundError, match="nearest names are 'block11'"):
        network.layer("blok11")
    with pytest.raises(nw.NotFoundError, match="no input slot 'bias'; choose from 'input'"):
        x.layer.inputs["bias"]


def test_a_refused_layer_names_its_line_and_leaves_nothing():
    network, x = start(1, 4, 4, 3)
    before = str(network)
    with pytest.raises(nw.ValidationError, match=r"Convolution2d 'conv' \(.*test_network.py:\d+\).*3 channels"):
        L.convolution2d(x, normal(2, 1, 1, 5), normal(2), name="conv")
    assert str(network) == before
    assert not x.consumers


def test_layers_can_be_added_first_and_connected_later():
    network, x = start(2, 3)
    layer = network.add_layer(L.FullyConnectedDescriptor(), name="fc")
    network.add_output("y", layer.output)
    with pytest.raises(nw.ValidationError, match="'weights' is not connected"):
        _ = layer.output.info
    layer.inputs["input"].connect(x)
    layer.inputs["weights"].connect(np.ones((4, 3)))
    assert network.output_infos == {"y": nw.TensorInfo((2, 4))}


def test_slots_of_another_network_or_a_removed_layer_are_refused():
    network, x = start(2)
    _, foreign = start(2)
    with pytest.raises(nw.NetwrightError, match="belongs to another network"):
        x + foreign
    gone = L.relu(x)
    network.remove_layer(gone.layer)
    with pytest.raises(nw.NetwrightError, match="was removed"):
        L.tanh(gone)


def test_an_array_on_the_left_builds_one_layer():
    network, x = start(3)
    network.add_output("y", -abs(np.float32([1, 2, 3]) - x) / 2 + 2**x + x // 2)
    assert run(network, x=[3, 3, 3])[0].tolist() == [8, 8.5, 9]


@pytest.mark.parametrize("clone", [nw.INetwork.copy, copy.deepcopy, lambda n: pickle.loads(pickle.dumps(n))])
def test_a_copy_is_independent_down_to_its_bodies(clone):
    network, x = start("n")
    (y,) = L.if_else(network.add_input("c", nw.TensorInfo((), "bool")), L.relu, L.tanh, [x], name="choose")
    network.add_output("y", y)
    before, other = str(network), clone(network)
    assert str(other) == before
    other.layer("choose").bodies["then_branch"].layer("relu#1").name = "changed"
    assert str(network) == before != str(other)


@pytest.mark.slow
def test_a_deep_network_needs_no_recursion():
    network, x = start(2)
    y = x
    for _ in range(3000):
        y = -y
    network.add_output("y", y)
    x.layer.descriptor = x.layer.descriptor.with_changes(info=nw.TensorInfo((3,)))
    assert y.info.shape == (3,)
    assert nw.compile(network, ["CpuRef"]).run({"x": [1, 2, 3]})["y"].tolist() == [1, 2, 3]


def test_the_listing_shows_every_layer_with_what_is_not_default():
    network = nw.INetwork("demo")
    x = network.add_input("x", nw.TensorInfo(("n", 8, 8, 2)))
    y = L.fully_connected(x, np.ones((4, 2)), name="fc")
    y.name = "two words"
    a, b = L.split(L.leaky_relu(y, 0.2), 2, axis=-1, name="halves")
    (z,) = L.if_else(network.add_input("go", nw.TensorInfo((), "bool")), lambda t: t * 2, L.tanh, [a], name="pick")
    network.add_output("z", z)
    network.add_output("b", b)
    assert str(network).splitlines() == [
        "network demo",
        "  input x: float32[n, 8, 8, 2]",
        "  input go: bool[]",
        "  fc.weights = Constant: float32[4, 2]",
        "  'two words' = FullyConnected(x, fc.weights): float32[n, 8, 8, 4]  (layer fc)",
        "  leaky_relu#1 = Activation('two words', function=leaky_relu, alpha=0.2): float32[n, 8, 8, 4]",
        "  halves:0, halves:1 = Splitter(leaky_relu#1, axis=-1, parts=2): float32[n, 8, 8, 2], float32[n, 8, 8, 2]",
        "  pick = If(go, halves:0): float32[n, 8, 8, 2]",
        "    then_branch:",
        "      input input_0: float32[n, 8, 8, 2]",
        "      multiply#1.right = Constant(2): float32[]",
        "      multiply#1 = ElementwiseBinary(input_0, multiply#1.right, operation=multiply): float32[n, 8, 8, 2]",
        "      output output_0 = multiply#1",
        "    else_branch:",
        "      input input_0: float32[n, 8, 8, 2]",
        "      tanh#1 = Activation(input_0, function=tanh): float32[n, 8, 8, 2]",
        "      output output_0 = tanh#1",
        "  output z = pick",
        "  output b = halves:1",
    ]


def test_a_boolean_tensor_has_no_truth_wherever_it_comes_from_and_any_other_is_true():
    network = nw.INetwork()
    x, flag = network.add_input("x", nw.TensorInfo((2,))), network.add_input("flag", nw.TensorInfo((), "bool"))
    used, elsewhere = x > 0, eval(compile("x < 0", "another_file.py", "eval"))
    network.add_output("y", L.where(used, x, 0))
    for slot in flag, used, elsewhere, ~used, L.cast(x, "bool"):
        with pytest.raises(nw.InvalidArgumentError, match="has no value yet"):
            bool(slot)
    assert x and L.cast(flag, "int32") and (x and -x).layer.type_name == "ElementwiseUnary"
