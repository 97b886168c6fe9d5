"""What a subclass of a stock strategy passes to `super().execute_strategy` is honoured or refused, never ignored."""

import pickle

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.formats import ArmnnWriter, OnnxWriter, TfliteWriter
from support.networks import start

X = np.array([[1.0, -2.0, 3.0]], np.float32)
WRITERS = {".nw": nw.Serializer, ".onnx": OnnxWriter, ".tflite": TfliteWriter, ".armnn": ArmnnWriter}


class Doubling:
    """Doubles every float constant."""

    def execute_strategy(self, layer, descriptor, constants, name, binding_id):
        if isinstance(descriptor, L.ConstantDescriptor) and descriptor.tensor.info.data_type.is_float:
            descriptor = descriptor.with_changes(tensor=nw.ConstTensor(2 * constants["value"]))
        super().execute_strategy(layer, descriptor, constants, name, binding_id)


class DoublingExecutor(Doubling, nw.Executor):
    pass


class DoublingOptimizer(Doubling, nw.Optimizer):
    pass


def scaled():
    network, x = start(1, 3)
    network.add_output("y", L.multiply(x, np.full((1, 3), 5.0), name="scale"))
    return network


def branching():
    network, x = start(1, 3)
    network.add_output("y", L.if_else(L.reduce_sum(x) > 0, lambda x: x * 5, lambda x: -x, [x])[0] + 1)
    return network


def result(network):
    return nw.compile(network, ["CpuRef"]).run({"x": X})["y"]


def stock(folder):
    arguments = {nw.Validator: (), nw.Optimizer: (), nw.Executor: (), nw.Visualizer: (folder / "picture.dot",)}
    return arguments | {nw.Legalizer: ()} | {writer: (folder / f"model{suffix}",) for suffix, writer in WRITERS.items()}


def test_the_optimizer_takes_another_descriptor_and_leaves_the_original():
    network = scaled()
    np.testing.assert_array_equal(result(network.execute_strategy(DoublingOptimizer())), X * 10)
    np.testing.assert_array_equal(result(network), X * 5)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_writer_takes_another_descriptor(suffix, tmp_path):
    writer = type("Writer", (Doubling, WRITERS[suffix]), {})(tmp_path / f"model{suffix}")
    np.testing.assert_array_equal(result(nw.load(scaled().execute_strategy(writer))), X * 10)


@pytest.mark.parametrize("nested", [False, True])
def test_the_executor_takes_each_descriptor_once_in_bodies_and_after_pickling(nested):
    model = branching().execute_strategy(DoublingExecutor(["CpuRef"]), nested)
    for each in model, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(each.run({"x": X})["y"], X * 10 + 2)


def test_a_layer_in_a_body_is_not_changed_on_its_own():
    with pytest.raises(nw.InvalidArgumentError, match=r"then_branch.* is in a body"):
        branching().execute_strategy(DoublingOptimizer(), nested=True)


@pytest.mark.parametrize("base", [nw.Optimizer, nw.Executor, nw.Legalizer])
def test_a_descriptor_that_does_not_fit_is_a_fault_of_the_layer(base):
    class Widening(base):
        def execute_strategy(self, layer, descriptor, *rest):
            if isinstance(descriptor, L.ConstantDescriptor):
                descriptor = descriptor.with_changes(tensor=nw.ConstTensor(np.ones(7, np.float32)))
            super().execute_strategy(layer, descriptor, *rest)

    with pytest.raises(nw.ValidationError, match="'scale'"):
        scaled().execute_strategy(Widening())


@pytest.mark.parametrize("base", [nw.Validator, nw.Visualizer])
def test_a_strategy_that_only_looks_refuses_another_descriptor(base, tmp_path):
    with pytest.raises(nw.InvalidArgumentError, match="another `descriptor`"):
        scaled().execute_strategy(type("Looking", (Doubling, base), {})(*stock(tmp_path)[base]))


@pytest.mark.parametrize("argument", [{"name": "other"}, {"binding_id": 9}, {"constants": {"value": X}}])
def test_other_changed_arguments_are_refused(argument, tmp_path):
    for base, arguments in stock(tmp_path).items():
        if base is nw.Serializer and "name" in argument:
            continue  # it saves the layer under that name

        class Changing(base):
            def execute_strategy(self, layer, descriptor, constants, name, binding_id):
                own = {"constants": dict(constants), "name": name, "binding_id": binding_id}
                super().execute_strategy(layer, descriptor, **own | (argument if name == "scale" else {}))

        with pytest.raises(nw.InvalidArgumentError, match=f"'scale'.*another `{next(iter(argument))}`"):
            scaled().execute_strategy(Changing(*arguments))
    assert not list(tmp_path.iterdir())
