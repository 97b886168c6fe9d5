import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import start


class Recorder(nw.IStrategy):
    def start_strategy(self, network):
        self.calls = []

    def execute_strategy(self, layer, descriptor, constants, name, binding_id):
        assert (descriptor, name) == (layer.descriptor, layer.name)
        self.calls.append((layer.path, {slot: array.tolist() for slot, array in constants.items()}, binding_id))

    def finish_strategy(self):
        return self.calls


def test_a_strategy_sees_each_layer_with_its_constants_and_binding():
    network, x = start(1)
    network.add_output("y", L.fully_connected(x, [[2]], name="fc"), binding_id=7)
    assert network.execute_strategy(Recorder()) == [
        ("x", {}, 0),
        ("fc.weights", {"value": [[2]]}, None),
        ("fc", {"weights": [[2]]}, None),
        ("y", {}, 7),
    ]


def test_bodies_are_visited_on_request():
    network, x = start(1)
    L.if_else(np.True_, L.relu, lambda t: t, [x], name="if")
    outer = [path for path, *_ in network.execute_strategy(Recorder())]
    assert [path for path, *_ in network.execute_strategy(Recorder(), nested=True)] == [
        *outer,
        "if/then_branch/input_0",
        "if/then_branch/relu#1",
        "if/then_branch/output_0",
        "if/else_branch/input_0",
        "if/else_branch/output_0",
    ]


def test_a_strategy_may_edit_the_network():
    class Meddler(Recorder):
        def execute_strategy(self, layer, *rest):
            super().execute_strategy(layer, *rest)
            if layer.name == "a":
                L.tanh(layer.output)
                layer.network.remove_layer("b")

    network, x = start(1)
    L.relu(L.relu(x, name="a"), name="b")
    assert [path for path, *_ in network.execute_strategy(Meddler())] == ["x", "a"]


def test_a_cycle_is_refused_rather_than_visited_out_of_order():
    network, x = start(1)
    y = L.relu(x)
    y.layer.inputs[0].connect(y)
    with pytest.raises(nw.ValidationError, match="cycle"):
        network.execute_strategy(Recorder())
    with pytest.raises(nw.NetwrightError, match="instance of an IStrategy"):
        network.execute_strategy(Recorder)
