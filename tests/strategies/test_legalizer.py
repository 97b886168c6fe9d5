"""Which decompositions the legalizer takes for users and for backends, and how long it looks."""

import pickle
from collections import defaultdict

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.formats import ArmnnWriter, OnnxWriter, TfliteWriter
from netwright.strategies.decompositions.registry import DECOMPOSITIONS, is_stock
from netwright.testing import assert_same_results, layer_cases
from netwright.testing.cases.case import integers, normal

WRITERS = ArmnnWriter, OnnxWriter, TfliteWriter
BYTES = "int8", nw.Quantization(0.05, 3)
STEPS = nw.Requantization(nw.Quantization(0.1))


def network_of(build, shape, *kind):
    network = nw.INetwork()
    network.add_output("y", build(network.add_input("x", nw.TensorInfo(shape, *kind))))
    return network


def convolving():
    weights = normal(4, 3, 3, 2), normal(4)
    return network_of(lambda x: L.convolution2d(x, *weights, padding=1, dilations=2, groups=2), (1, 9, 9, 4))


def lacking(*names):
    return lambda layer: f"it lacks {layer.type_name}" if layer.type_name in names else None


def kinds(network):
    return [layer.type_name for layer in network.layers if layer.computes]


def reference(network, x):
    return nw.compile(network, ["CpuRef"], optimize=False).run({"x": x})["y"]


def test_only_the_cause_of_a_refusal_is_rewritten_and_only_in_a_copy():
    network, x = convolving(), normal(1, 9, 9, 4)
    legal = nw.legalize(network, lambda layer: getattr(layer.descriptor, "layout", None) == "NHWC" and "NHWC")
    assert (kinds(network), kinds(legal)) == (["Convolution2d"], ["Transpose", "Convolution2d", "Transpose"])
    assert_same_results([reference(legal, x)], [reference(network, x)])


def test_a_hopeless_layer_is_not_tried_in_every_order():
    asked = []

    def refusal(layer):
        asked.append(isinstance(layer.descriptor, L.WindowDescriptor))
        return "no windows" if asked[-1] else None

    with pytest.raises(nw.UnsupportedError, match="no windows"):
        nw.legalize(convolving(), refusal)
    assert sum(asked) < 500


def test_one_error_lists_the_layers_that_cannot_be_replaced():
    network = network_of(lambda x: L.determinant(L.cumulative_sum(x, 0, name="total"), name="volume"), (3, 3))
    with pytest.raises(nw.UnsupportedError, match=r"(?s)2 layer.*'total'.*lacks Cumulative.*'volume'"):
        nw.legalize(network, lacking("Cumulative", "Determinant"))


def test_a_body_that_a_decomposition_makes_is_legalized():
    network = network_of(lambda x: L.rnn(x, normal(4, 3), normal(4, 4))[0], (2, 5, 3))
    (loop,) = (layer for layer in nw.legalize(network, lacking("Rnn", "FullyConnected")).layers if layer.bodies)
    assert "BatchMatMul" in kinds(loop.bodies["body"]) and "FullyConnected" not in kinds(loop.bodies["body"])


def test_a_users_decomposition_comes_first_and_its_faults_show():
    network, refusal = network_of(L.softmax, (2, 3)), lacking("Softmax")
    legal = nw.legalize(network, refusal, {L.SoftmaxDescriptor: lambda _, x: L.exp(L.log_softmax(x))})
    assert kinds(legal) == ["LogSoftmax", "ElementwiseUnary"]
    with pytest.raises(nw.InvalidArgumentError, match="a slot for each output"):
        nw.legalize(network, refusal, {L.SoftmaxDescriptor: lambda _, x: [x, x]})


@pytest.mark.parametrize("arguments", [[{"Softmax"}], [lambda layer: True], [lacking(), [L.relu]]])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(nw.InvalidArgumentError, match=r"`refusal`|`decompositions`"):
        nw.legalize(convolving(), *arguments)


def test_the_way_through_floats_warns_and_is_not_exact():
    def refusal(layer):
        return "only floats" if layer.type_name == "Softmax" and layer.output.info.quantization else None

    network = network_of(lambda x: L.softmax(x, requantize=STEPS, name="scores"), (2, 3), *BYTES)
    with pytest.warns(nw.RoundingWarning, match="'scores'") as caught:
        assert kinds(nw.legalize(network, refusal)) == ["Dequantize", "Softmax", "Quantize"]
    assert caught[0].filename == __file__
    with pytest.raises(nw.UnsupportedError, match="leave out `exact`"):
        nw.legalize(network, refusal, exact=True)


@nw.layer_type("legalizing.Power")
class Power(nw.BaseDescriptor):
    exponent: int

    def infer(self, input):
        return input

    def expand(self, input):
        return input if self.exponent == 1 else input * L.apply(Power(exponent=self.exponent - 1), input)


def test_an_expand_may_use_its_own_type():
    network = network_of(lambda x: L.apply(Power(exponent=4), x), (2,))
    assert kinds(nw.legalize(network, lacking("legalizing.Power"))) == ["ElementwiseBinary"] * 3
    assert reference(network, np.float32([2, 3])).tolist() == [16, 81]


def test_a_subclass_of_a_stock_descriptor_is_not_stock_whatever_its_names():
    subclass = type("SoftmaxDescriptor", (L.SoftmaxDescriptor,), {"__module__": L.SoftmaxDescriptor.__module__})
    assert is_stock(L.SoftmaxDescriptor()) and not is_stock(subclass()) and not is_stock(Power(exponent=1))


def normalizing(*shape):
    """CpuAcc's own kernel needs a fixed number of channels."""
    return network_of(lambda x: L.instance_normalization(x, normal(3), normal(3), name="norm"), (*shape, "channels"))


def test_a_faster_decomposition_replaces_the_fallback_under_the_layers_name():
    network, x, seen = normalizing("batch", 5, 4), normal(2, 5, 4, 3), {}
    x[0, 0, 0, :2] = np.nan, np.inf
    model = nw.compile(network)
    for each in model, pickle.loads(pickle.dumps(model)):
        assert_same_results([each.run({"x": x}, debug=seen.__setitem__)["y"]], [reference(network, x)])
        assert (each.placement, each.refusals, set(seen)) == ({"norm": "CpuAcc"}, {}, {"x", "norm", "y"})
    assert {row.layers for row in nw.profile(model, {"x": x}, runs=1).rows} == {("norm",)}


def test_a_layer_whose_sizes_vary_runs_in_parts_too():
    model = nw.compile(network := normalizing(1, "height", 4))
    assert (model.placement, model.refusals) == ({"norm": "CpuAcc"}, {})
    for x in (normal(1, 5, 4, 3), normal(1, 2, 4, 3)):
        assert_same_results([model.run({"x": x})["y"]], [reference(network, x)])


def test_a_slower_decomposition_is_used_only_rather_than_failing():
    network, x = network_of(lambda x: L.one_hot(x, 3, name="hot"), (2,), "int32"), np.int32([2, 0])
    assert nw.compile(network).placement == {"hot": "CpuRef"}
    model = nw.compile(network, ["CpuAcc"])
    assert model.placement == {"hot": "CpuAcc"}
    np.testing.assert_array_equal(model.run({"x": x})["y"], np.eye(3)[x])


def test_a_backend_never_takes_an_inexact_decomposition():
    weights = nw.ConstTensor(np.ones((3, 2), np.int8), nw.Quantization((0.1, 0.2), axis=1))
    for network in (
        network_of(lambda x: L.log_softmax(x, requantize=STEPS), (2, 3), *BYTES),
        network_of(lambda x: L.batch_matmul(x, x.network.add_constant(weights), requantize=STEPS), (2, 3), *BYTES),
        network_of(lambda x: L.local_response_normalization(x, 3), (1, 2, 3)),
    ):
        with pytest.raises(nw.UnsupportedError, match="cannot run on CpuAcc"):
            nw.compile(network, ["CpuAcc"])


@pytest.mark.parametrize("rounding", nw.Rounding)
@pytest.mark.parametrize(
    ("build", "shape", "scales"),
    [
        (L.convolution1d, (5, 3, 8), nw.Quantization((0.01, 0.02, 0.005, 0.0125, 0.03), axis=0)),
        (L.batch_matmul, (8, 5), nw.Quantization(0.02, 1)),
    ],
)
def test_a_quantized_layer_keeps_its_integers_in_parts(build, shape, scales, rounding):
    weights = nw.ConstTensor(integers(*shape, low=-50, high=50, dtype=np.int8), scales)
    options = {"requantize": nw.Requantization(nw.Quantization(0.1, -2), rounding=rounding), "name": "product"}
    network = network_of(lambda x: build(x, x.network.add_constant(weights), **options), (2, 200, 8), *BYTES)
    model, x = nw.compile(network), integers(2, 200, 8, low=-128, high=127, dtype=np.int8)
    assert model.placement == {"product": "CpuAcc"}
    np.testing.assert_array_equal(model.run({"x": x})["y"], reference(network, x))


class Avoiding(nw.Executor):
    def refusal(self, factory, layer):
        is_avoided = (factory.backend_id, layer.name) == ("CpuAcc", "avoided")
        return "it is avoided" if is_avoided else super().refusal(factory, layer)


@pytest.mark.parametrize("build", [L.instance_normalization, lambda x, name: L.max_pooling1d(x, 2, name=name)])
def test_an_executors_own_refusal_holds_for_the_parts_too(build):
    network = network_of(lambda x: build(x, name="avoided"), (1, 4, "channels"))
    model = network.execute_strategy(Avoiding())
    assert (model.placement, model.refusals) == ({"avoided": "CpuRef"}, {"avoided": {"CpuAcc": "it is avoided"}})
    with pytest.raises(nw.UnsupportedError, match="it is avoided"):
        network.execute_strategy(Avoiding(["CpuAcc"]))


class OnlyReshapesFirst(nw.Executor):
    def refusal(self, factory, layer):
        is_refused = factory.backend_id == "CpuRef" and not isinstance(layer.descriptor, L.ReshapingDescriptor)
        return "it only reshapes" if is_refused else super().refusal(factory, layer)


def test_a_layer_is_not_reported_where_only_its_last_part_runs():
    network = network_of(lambda x: L.max_pooling1d(x, 2, name="pool"), (1, 4, 3))
    model = network.execute_strategy(OnlyReshapesFirst(["CpuRef", "CpuAcc"]))
    for each in model, pickle.loads(pickle.dumps(model)):
        assert (each.placement, each.refusals) == ({"pool": "CpuAcc"}, {"pool": {"CpuRef": "it only reshapes"}})


def test_the_order_of_decompositions_does_not_depend_on_which_module_loads_first():
    layers = {layer.type_name: layer for case in layer_cases() for layer in case.network().layers}
    for registry in DECOMPOSITIONS, *(each("unused").target.decompositions for each in WRITERS):
        for name, layer in layers.items():
            modules = defaultdict(set)
            for each in registry.matching(layer):
                modules[each.priority].add(each.build.__module__)
            assert all(len(each) == 1 for each in modules.values()), f"give those of {name} other priorities"
