"""Visitors, interpreters and transformers."""

import weakref

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, run, start

FEED = normal(2, 4)


def sample():
    """Scopes, metadata, several outputs of a layer, both kinds of body, and state."""
    network, x = start("batch", 4)
    with network.scope("block"):
        x = L.relu(L.fully_connected(x, network.add_constant(normal(4, 4), name="kernel"), name="dense"))
    network.layer("block/dense").metadata["device"] = "npu"
    left, right = L.split(x, 2, 1)
    (chosen,) = L.if_else(x.sum() > 0, lambda a: L.relu(L.relu(a)), L.negative, [left], name="choice")
    (looped,) = L.loop(lambda _, a: (np.array(True), L.relu(a) + 1), [right], trip_count=2, name="loop")
    total = L.read_state(network.add_constant(0.0), "total")
    L.write_state(total, total + L.relu(x).sum())
    network.add_output("chosen", chosen * total)
    network.add_output("looped", looped)
    return network


def twice(network):
    model = nw.compile(network, ["CpuRef"], optimize=False)
    return [*model(FEED), *model(FEED)]


class Recorder(nw.Visitor):
    def start_strategy(self, network):
        self.calls = {}

    def default(self, layer):
        self.calls[layer.path] = "default"

    def finish_strategy(self):
        return self.calls


def recording(label, *kinds):
    def handler(self, layer):
        self.calls[layer.path] = label

    return nw.visit(*kinds)(handler)


def test_the_nearest_kind_wins():
    class Parent(Recorder):
        family = recording("family", nw.Family.REDUCTION, nw.Family.ARITHMETIC)
        trait = recording("trait", nw.Trait.ELEMENTWISE)
        traits = recording("traits", nw.Trait.ELEMENTWISE | nw.Trait.COMMUTATIVE)
        base = recording("base", L.PoolingDescriptor, L.ConvolutionDescriptor)
        exact = recording("exact", L.Convolution2dDescriptor)

    class Child(Parent):
        other = recording("child", L.PoolingDescriptor)
        trait = recording("anything", nw.BaseDescriptor)

        def exact(self, layer):
            self.calls[layer.path] = "override"

    network, x = start(1, 4, 4, 1)
    x = L.max_pooling2d(L.convolution2d(x, np.ones((1, 1, 1, 1)), name="conv"), 2, name="pool")
    network.add_output("y", L.reduce_sum(L.add(L.relu(x, name="relu"), x, name="add"), name="sum"))
    names = "x", "conv", "pool", "relu", "add", "sum"
    parent, child = (" ".join(map(network.execute_strategy(each()).get, names)) for each in (Parent, Child))
    assert parent == "default exact base trait traits family"
    assert child == "anything override child anything traits family"


def test_reverse_is_the_exact_opposite_with_bodies_too():
    network = sample()
    forward = list(network.execute_strategy(Recorder(), nested=True))
    assert "choice/then_branch/relu#2" in forward
    assert list(network.execute_strategy(Recorder(), nested=True, reverse=True)) == forward[::-1]


@pytest.mark.parametrize("strategy", [nw.Interpreter(), nw.Transformer(), nw.Executor(), nw.Serializer("unused.nw")])
def test_what_relies_on_the_order_refuses_reverse(strategy):
    with pytest.raises(nw.InvalidArgumentError, match="needs producers first"):
        sample().execute_strategy(strategy, reverse=True)


DENSE = "@nw.visit(L.FullyConnectedDescriptor)\n "


@pytest.mark.parametrize(
    ("base", "body", "cause"),
    [
        ("Visitor", f"{DENSE}def a(self, layer): ...\n {DENSE}def b(self, layer): ...", "`a` handles that too"),
        (
            "Visitor",
            f"{DENSE}def _(self, layer): ...\n @nw.visit(L.PadDescriptor)\n def _(self, layer): ...",
            "is lost",
        ),
        ("Visitor", f"{DENSE}def a(self, layer, x, weights): ...", "subclass Interpreter"),
        ("Visitor", f"{DENSE}def default(self, layer): ...", "another job"),
        ("Visitor", "@nw.visit\n def a(self, layer): ...", "cannot take <function"),
        ("Visitor", "@nw.visit()\n def a(self, layer): ...", "which layers"),
        ("Visitor", "@nw.visit(L.relu)\n def a(self, layer): ...", "cannot take"),
        ("Visitor", "@nw.visit('Convolution2d')\n def a(self, layer): ...", "cannot take"),
        ("Visitor", "@nw.visit(nw.Trait.NONE)\n def a(self, layer): ...", "cannot take"),
        ("Visitor", f"{DENSE}@staticmethod\n def a(layer): ...", "plain method"),
        ("Interpreter", f"{DENSE}def a(self, layer, x): ...", r"\(self, layer, input, weights, bias\)"),
        ("Interpreter", f"{DENSE}def a(self, layer, x, w, b, more): ...", "can never be called"),
        ("Transformer", f"{DENSE}def merge(self, layer, *inputs): ...", "another job"),
        ("Optimizer", f"{DENSE}def a(self, layer): ...", "needs a subclass of Visitor"),
    ],
)
def test_a_handler_that_can_never_be_called_is_an_error(base, body, cause):
    with pytest.raises(nw.InvalidArgumentError, match=cause):
        exec(f"class Mine(nw.{base}):\n {body}", {"nw": nw, "L": L})


class Relus(nw.Interpreter):
    """The most activations on a path to each tensor."""

    def default(self, layer, *inputs):
        return max((each for each in inputs if each is not None), default=0)

    @nw.visit(L.ActivationDescriptor)
    def activation(self, layer, x):
        return x + 1


def test_values_go_through_bodies():
    assert sample().execute_strategy(Relus()) == sample().execute_strategy(Relus(), nested=True)
    assert sample().execute_strategy(Relus()) == {"chosen": 3, "looped": 2}

    class Fewest(Relus):
        def merge(self, layer, *values):
            return min(values)

        @nw.visit(L.LoopDescriptor)
        def loop(self, layer, trip_count, condition, value):
            for _ in range(layer.inputs["trip_count"].constant):
                _, value = self.interpret(layer.descriptor.body, 0, value)
            return value

    assert sample().execute_strategy(Fewest()) == {"chosen": 1, "looped": 3}


def test_a_value_is_let_go_after_its_last_use():
    class Arrays(nw.Interpreter):
        def start_strategy(self, network):
            self.values, self.alive = [], []  # a subclass may use such names

        def default(self, layer, *inputs):
            self.alive.append(sum(each() is not None for each in self.values))
            self.values.append(weakref.ref(value := np.zeros(1)))
            return value

    strategy = Arrays()
    nw.trace(lambda x: np.exp(np.exp(np.exp(np.exp(x * x))) + x), x=nw.TensorInfo(())).execute_strategy(strategy)
    assert strategy.alive == [0, 1, 2, 2, 2, 2, 1]


@pytest.mark.parametrize(
    ("base", "kind", "handler", "cause"),
    [
        (nw.Interpreter, L.ViewsDescriptor, lambda self, layer, x: (1, 2, 3), "3 values for Splitter"),
        (nw.Interpreter, nw.Family.MATRIX, lambda self, layer, x: 0, r"\(self, layer, input, weights, bias\)"),
        (nw.Transformer, L.ViewsDescriptor, lambda self, layer, x: x, "a slot for each"),
        (nw.Transformer, L.ActivationDescriptor, lambda self, layer, x: None, r"returns None.*self\.default"),
        (nw.Transformer, L.ActivationDescriptor, lambda self, layer, x: layer.output, "another network"),
        (nw.Transformer, L.ActivationDescriptor, lambda self, layer, x: x[0], "Splitter"),
    ],
)
def test_a_handlers_mistake_names_the_layer(base, kind, handler, cause):
    network = sample()
    before = str(network)
    with pytest.raises(nw.NetwrightError, match=cause):
        network.execute_strategy(type("Mine", (base,), {"handler": nw.visit(kind)(handler)})())
    assert str(network) == before


def test_an_exception_tells_the_handler_and_the_layer():
    class Failing(nw.Visitor):
        @nw.visit(L.FullyConnectedDescriptor)
        def dense(self, layer):
            raise KeyError

    with pytest.raises(KeyError, match=r"Failing\.dense at FullyConnected 'block/dense'"):
        sample().execute_strategy(Failing())


def test_a_plain_transformer_copies_everything():
    network = sample()
    L.exp(network.tensor("block/dense"), name="unused")
    network.metadata["author"], network.other_signatures["other"] = "someone", sample()
    copy = network.execute_strategy(nw.Transformer())
    assert str(copy) == str(network) and str(copy.other_signatures["other"]) == str(sample())
    assert (copy.metadata, copy.layer("block/dense").metadata) == ({"author": "someone"}, {"device": "npu"})
    assert not any(layer.provenance for layer in copy.layers)
    assert copy.weights()["block/kernel"] is network.weights()["block/kernel"]
    np.testing.assert_equal(twice(copy), twice(network))


class Rebuilt(nw.Transformer):
    def start_strategy(self, network):
        self.network = network  # as many visitors do

    @nw.visit(L.FullyConnectedDescriptor)
    def dense(self, layer, x, weights):
        return L.fully_connected(x * 0.5, weights.constant * 2)

    @nw.visit(L.ActivationDescriptor)
    def relu(self, layer, x):
        return x * (x > 0)


def test_what_a_handler_builds_takes_the_names_and_history():
    network = sample()
    new = network.execute_strategy(Rebuilt())
    assert "Activation" not in str(new)
    old = {layer.name: layer for layer in network.layers}
    assert all(new.layer(name).output.name == name for name in ("block/dense", "block/relu#1", "multiply#1"))
    assert new.layer("multiply#1").provenance is None and old.keys() <= {layer.name for layer in new.layers}
    halving = new.layer("block/dense").source().layer
    for layer in (halving, new.layer("block/dense")):
        assert (layer.scope, layer.metadata) == ("block", {"device": "npu"})
        assert layer.provenance == nw.Provenance("Rebuilt", ["block/dense"])
    np.testing.assert_array_equal(new.weights()["block/kernel"], normal(4, 4) * 2)
    for got, want in zip(twice(new), twice(network), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_types_may_change_along_the_way_in_bodies_and_variables_too():
    class Wide(nw.Transformer):
        @nw.visit(L.InputDescriptor, L.ConstantDescriptor)
        def source(self, layer):
            copy = self.default(layer)
            return copy.astype(np.float64) if copy.dtype == np.float32 else copy

        @nw.visit(L.OutputDescriptor)
        def output(self, layer, x):
            return x.astype(np.float32)

    new = sample().execute_strategy(Wide())
    assert (new.input_infos, new.output_infos) == (sample().input_infos, sample().output_infos)
    assert new.layer("loop").bodies["body"].output_infos["output_1"].data_type == "float64"
    for got, want in zip(twice(new), twice(sample()), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


def test_wrapping_every_layer_leaves_its_name_and_its_variable_with_the_copy():
    class Floored(nw.Transformer):
        def default(self, layer, *inputs):
            result = super().default(layer, *inputs)
            return np.floor(result) if isinstance(result, nw.OutputSlot) and layer.computes else result

    new = sample().execute_strategy(Floored())
    assert new.layer("block/dense").type_name == "FullyConnected"
    assert new.layer("write_state#1").source("state").layer.type_name == "ReadState"
    np.testing.assert_array_equal(run(new, x=FEED)[1], np.maximum(np.floor(FEED @ normal(4, 4).T), 0)[:, 2:] + 2)
