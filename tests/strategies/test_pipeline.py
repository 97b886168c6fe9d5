"""Pipelines, and the verification of their stages."""

import math

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, run, start, types

CLAMP = nw.Rule("clamp", lambda x: L.relu(x), lambda x: L.relu(L.maximum(x, -1)))


def chain(count=3):
    network, x = start("batch", 6)
    for index in range(count):
        x = L.relu(L.fully_connected(x, normal(6, 6, seed=index) / 2, name=f"dense{index}"), name=f"relu{index}")
    network.add_output("y", x + 1)
    return network


class Scaled(nw.Transformer):
    """Multiplies the results of some layers."""

    def __init__(self, **factors):
        self.factors = factors

    def default(self, layer, *inputs):
        result = super().default(layer, *inputs)
        return result * self.factors[layer.name] if layer.name in self.factors else result


class Rebuilt(nw.Transformer):
    """Changes every dense layer, and gets one wrong."""

    def __init__(self, wrong=None):
        self.wrong = wrong

    @nw.visit(L.FullyConnectedDescriptor)
    def dense(self, layer, x, weights):
        return x @ (weights.constant if layer.name == self.wrong else weights.constant.T)


def failure(network, *stages, **options):
    with pytest.raises(nw.VerificationError) as caught:
        nw.Pipeline(*stages).run(network, verify=True, **options)
    return caught.value


def test_stages_run_in_order_and_are_reported():
    def add_two(network):
        network.layer("add#1").inputs["right"].connect(2)

    network, pipeline = chain(), nw.Pipeline(Rebuilt(), nw.once(CLAMP), nw.Pipeline(nw.DEFAULT_RULES, add_two))
    before = str(network)
    result = pipeline.run(network)
    assert str(network) == before and str(network.execute_strategy(pipeline)) == str(result)
    np.testing.assert_allclose(run(result, x=normal(2, 6))[0], run(network, x=normal(2, 6))[0] + 1, rtol=1e-5)
    assert [each.name for each in pipeline.reports] == ["Rebuilt", "clamp", "the default rules", "add_two"]
    assert [dict(each.changes) for each in pipeline.reports] == [
        {"removed": 3, "added": 3},
        {"rewired": 3, "added": 3},
        {"removed": 3, "rewired": 3},
        {"changed": 1},
    ]
    assert pipeline.reports[1].report.counts == {"clamp": 3} and all(each.seconds > 0 for each in pipeline.reports)
    assert str(pipeline).splitlines()[3].endswith("s  add_two: 1 changed")


def test_each_stage_can_be_drawn(tmp_path):
    nw.Pipeline(Rebuilt(), nw.DEFAULT_RULES).run(chain(), draw=tmp_path / "steps.dot")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["steps-1-Rebuilt.dot", "steps-2-the_default_rules.dot"]
    assert "removed" in (tmp_path / "steps-1-Rebuilt.dot").read_text()


def test_once_fires_at_each_old_layer_and_at_no_new_one():
    @nw.rule(L.FullyConnectedDescriptor)
    def negate(layer):  # which leaves the layer in place
        patch = nw.Patch(layer)
        return patch.replace(layer.output, -patch.tap(layer.output))

    result = nw.optimize(chain(2), nw.once(CLAMP, [negate]))
    assert [layer.descriptor.default_name() for layer in result.layers if layer.computes][:-1] == [
        *["fully_connected", "negative", "maximum", "relu"] * 2
    ]
    with pytest.raises(nw.InvalidArgumentError, match=r"once\(rule\)[\s\S]*stage 1"):
        nw.Pipeline(CLAMP).run(chain())


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        (Rebuilt, r"write Rebuilt\(\)"),
        (chain(), "to its `run`"),
        ("fuse_bias", "not a rule"),
        (3, "as a list"),
        (nw.Interpreter(), "Interpreter must return a network"),
        (lambda network: network.remove_layer("dense1"), "not connected"),
    ],
)
def test_a_wrong_stage_is_refused(stage, cause):
    with pytest.raises(nw.NetwrightError, match=cause):
        nw.Pipeline(stage).run(chain())


@pytest.mark.parametrize("wrong", ["dense0", "dense2"])
def test_the_error_names_the_transformer_and_the_first_wrong_layer(wrong):
    error = failure(chain(), Rebuilt(wrong))
    assert (error.rule, error.layers, types(error.reproducer)) == ("Rebuilt", (wrong,), ["FullyConnected"])
    assert [array.shape for array in error.inputs.values()] == [(1, 6)]
    rebuilt = error.reproducer.execute_strategy(Rebuilt(wrong))
    assert not np.allclose(run(error.reproducer, **error.inputs), run(rebuilt, **error.inputs))


@pytest.mark.slow
def test_an_early_fault_in_a_long_network_is_found():
    assert failure(chain(20), Rebuilt("dense1")).layers == ("dense1",)


def test_a_difference_that_a_later_layer_makes_up_for_is_no_fault():
    nw.Pipeline(Scaled(dense0=2, relu1=0.5)).run(chain(), verify=True)
    nw.Pipeline(Scaled(x=2, dense2=0.5)).run(chain(), verify=True)
    assert failure(chain(), Scaled(dense0=2, dense1=0.5, dense2=3)).layers == ("dense2",)
    assert failure(chain(), Scaled(dense0=2, dense1=0.4)).layers == ("dense0",)
    assert failure(chain(), Scaled(x=2)).layers == ("x",)


def test_types_may_differ_on_the_way():
    class Transposed(nw.Transformer):
        def __init__(self, factor):
            self.factor = factor

        @nw.visit(L.InputDescriptor)
        def input(self, layer):
            return self.default(layer).T

        @nw.visit(L.FullyConnectedDescriptor)
        def dense(self, layer, x, weights):
            return weights @ x * self.factor

        @nw.visit(L.OutputDescriptor)
        def output(self, layer, x):
            return x.T

    nw.Pipeline(Transposed(1)).run(chain(), verify=True)
    assert failure(chain(), Transposed(2)).rule == "Transposed"


def test_a_change_may_rely_on_what_feeds_the_layer():
    class Shortcuts(nw.Transformer):
        @nw.visit(L.ElementwiseUnaryDescriptor)
        def unary(self, layer, x):
            before = x.layer.descriptor.default_name()
            if layer.descriptor.operation == "absolute" and before == "relu":
                return x
            return x.layer.source() if before == layer.descriptor.operation == "negative" else self.default(layer, x)

    network = nw.trace(lambda x: -np.negative(abs(L.relu(x))), x=nw.TensorInfo((4,)))
    assert types(nw.Pipeline(Shortcuts()).run(network, verify=True)) == ["Activation"]


def test_changed_weights_are_checked_within_the_tolerance():
    class Rounded(nw.Transformer):
        @nw.visit(L.ConstantDescriptor)
        def constant(self, layer):
            return layer.output.constant.round(3)

    assert failure(chain(), Rounded()).layers == ("dense0",)
    Rounded.tolerance = 0.01
    nw.Pipeline(Rounded()).run(chain(), verify=True)


def test_a_branch_that_no_run_takes_is_checked():
    network, x = start(4)
    (y,) = L.if_else(x.sum() > 1e30, lambda a: L.tanh(a, name="rare"), L.relu, [x], name="choice")
    network.add_output("y", y)
    nw.Pipeline(Scaled(rare=1)).run(network, verify=True)
    error = failure(network, Scaled(rare=2))
    assert (error.layers, types(error.reproducer)) == (("choice/then_branch/rare",), ["Activation"])


def test_what_is_written_to_a_variable_is_checked():
    network, x = start(4)
    total = L.read_state(network.add_constant(np.ones(4, np.float32), name="start"), "total", name="read")
    L.write_state(total, L.add(total, x, name="next"))
    network.add_output("y", total + L.random_like(x))
    nw.Pipeline(Scaled(next=1, read=1)).run(network, verify=True)
    assert [failure(network, Scaled(**{name: 2})).layers for name in ("next", "start", "read")] == [
        ("next",),
        ("start",),
        ("read",),
    ]


def test_any_stage_that_gives_a_network_is_checked_by_its_tensors_names():
    def negate_weights(network):
        network.load_weights({"dense1.weights": -network.weights()["dense1.weights"]})

    legalizer = nw.Legalizer(lambda layer: "no" if layer.type_name == "FullyConnected" else None)
    assert "FullyConnected" not in types(nw.Pipeline(legalizer, nw.optimize, nw.Validator()).run(chain(), verify=True))
    assert failure(chain(), negate_weights).layers == ("dense1",)
    assert failure(chain(), nw.Optimizer([nw.Rule("wrong", lambda x: L.relu(x), lambda x: x)])).rule == "wrong"


def test_another_interface_cannot_be_verified_unless_that_is_declared():
    class Narrow(nw.Transformer):
        @nw.visit(L.OutputDescriptor)
        def output(self, layer, x):
            return x.astype(np.float16)

    assert "the output 'y' from float32[batch, 6] to float16" in str(failure(chain(), Narrow()))
    Narrow.tolerance = math.inf
    assert nw.Pipeline(Narrow()).run(chain(), verify=True).output_infos["y"].data_type == "float16"


def test_given_inputs_are_what_is_checked():
    class NoRelu(nw.Transformer):
        @nw.visit(L.ActivationDescriptor)
        def relu(self, layer, x):
            return x

    network = nw.trace(lambda x: L.relu(x + 1), x=nw.TensorInfo((2,)))
    nw.Pipeline(NoRelu()).run(network, verify=True, inputs={"x": [0, 3]})
    assert failure(network, NoRelu(), inputs={"x": [0, -3]}).layers == ("relu#1",)


def test_what_cannot_be_run_or_does_not_show_is_let_through_with_a_warning():
    network, x = start(4)
    (y,) = L.stand_in([x], "Mystery", [x.info], name="mystery")
    network.add_output("y", y)
    network.add_output("best", L.tanh(x / 1000, name="scores").argmax())
    pipeline = nw.Pipeline(Scaled(mystery=2, scores=2))
    with pytest.warns(UserWarning, match="2 change.* of Scaled went unchecked"):
        pipeline.run(network, verify=True)
    assert [each.layers for each in pipeline.reports[0].report.unchecked] == [("mystery",), ("scores",)]
