import inspect

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, start


def faults_of(network):
    with pytest.raises(nw.ValidationError) as caught:
        nw.validate(network)
    return {fault.layer: fault for fault in caught.value.faults}, str(caught.value)


def test_every_fault_is_reported_at_once_even_along_one_chain():
    network, x = start(2, 3)
    line = inspect.currentframe().f_lineno + 1
    loose = L.relu(x, name="loose")
    ring = L.tanh(L.add(loose, loose, name="ring"), name="back")
    shaped = L.fully_connected(ring, normal(4, 3), name="shaped")
    typed = L.add(shaped, shaped, name="typed")
    network.add_output("y", typed)
    codes = network.add_input("codes", nw.TensorInfo((2, 4), "int8", nw.Quantization(0.5)))
    scaled = L.sigmoid(typed, name="scaled")

    loose.layer.inputs[0].disconnect()
    network.layer("ring").inputs[1].connect(ring)
    shaped.layer.inputs["weights"].connect(normal(4, 5))
    typed.layer.inputs[1].connect(np.ones(4, np.int32))
    scaled.layer.inputs[0].connect(codes)

    faults, message = faults_of(network)
    assert "has 5 faults" in message
    assert "'input' is not connected" in faults["loose"].cause
    assert "cycle, 'ring' -> 'back' -> 'ring'" in faults["ring"].cause
    assert "take 5 features" in faults["shaped"].cause
    assert "different types" in faults["typed"].cause
    assert "the output needs a scale" in faults["scaled"].cause
    assert f"Activation 'loose' ({__file__}:{line})" in message


def test_one_fault_does_not_echo_downstream():
    network, x = start(2)
    first = L.relu(x, name="first")
    network.add_output("y", L.tanh(first) + 1)
    first.layer.inputs[0].disconnect()
    assert list(faults_of(network)[0]) == ["first"]


def test_a_fault_in_a_body_is_named_by_its_path():
    network, x = start(2)
    (y,) = L.if_else(np.True_, L.relu, L.tanh, [x], name="choose")
    y.layer.bodies["else_branch"].layer("tanh#1").inputs[0].disconnect()
    assert "choose/else_branch/tanh#1" in faults_of(network)[0]


def test_a_dimension_that_no_input_has_is_a_fault():
    network, x = start("batch", 6)
    L.reshape(x, ("bacth", 2, 3), name="typo")
    assert "'bacth', which no input has" in faults_of(network)[0]["typo"].cause


def test_a_repeated_binding_id_is_a_fault():
    network, x = start(2)
    network.add_output("a", x)
    network.add_output("b", x).descriptor = L.OutputDescriptor(binding_id=0)
    assert "also that of Output 'a'" in faults_of(network)[0]["b"].cause


def test_a_subclass_adds_its_faults_to_the_same_error():
    class FiniteWeights(nw.Validator):
        def execute_strategy(self, layer, descriptor, constants, name, binding_id):
            super().execute_strategy(layer, descriptor, constants, name, binding_id)
            if layer.computes and not all(np.isfinite(array).all() for array in constants.values()):
                self.report(layer, "its weights are not finite")

    network, x = start(2)
    L.relu(L.add(x, np.inf, name="add"), name="relu").layer.inputs[0].disconnect()
    with pytest.raises(nw.ValidationError) as caught:
        network.execute_strategy(FiniteWeights())
    assert [fault.layer for fault in caught.value.faults] == ["add", "relu"]
