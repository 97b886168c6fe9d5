import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright import patterns as P
from netwright.testing import assert_same_results
from support.networks import normal, run, start


def rewritten(rule, build, *shape, data_type="float32"):
    """The names of the kinds of layer that `rule` leaves of what `build` makes, with the results checked."""
    network, x = start(*(shape or (2, 3)), data_type=data_type)
    results = build(x)
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        network.add_output(f"y{index}", result)
    result = nw.optimize(network, [rule], verify=True)
    feeds = {"x": (normal(*x.info.shape) * 3).astype(data_type)}
    assert_same_results(run(result, **feeds), run(network, **feeds))
    return [layer.descriptor.default_name() for layer in result.layers if layer.computes]


SWISH = nw.Rule("swish", lambda x: x * L.sigmoid(x), lambda x: L.swish(x))


@pytest.mark.parametrize("build", [lambda x: x * L.sigmoid(x), lambda x: L.sigmoid(x) * x])
def test_commutative_layers_match_either_way(build):
    assert rewritten(SWISH, build) == ["swish"]


def test_other_layers_match_only_in_order():
    rule = nw.Rule("negate", lambda x: 0 - x, L.negative)
    assert rewritten(rule, lambda x: (0 - x) - 0) == ["negative", "subtract"]


def test_a_parameter_is_the_same_tensor_everywhere():
    assert rewritten(SWISH, lambda x: -x * L.sigmoid(x)) == ["negative", "sigmoid", "multiply"]


def test_matching_backtracks_until_the_condition_holds():
    rule = nw.Rule("tanh_first", lambda a, b: a + b, lambda a, b: b - -a, lambda a: a.layer.name == "chosen")
    assert rewritten(rule, lambda x: x + L.tanh(x, name="chosen")) == ["tanh", "negative", "subtract"]


@pytest.mark.parametrize("data_type", ["float32", "float16", "float64"])
def test_a_number_matches_a_constant_of_any_precision_that_holds_nothing_else(data_type):
    rule = nw.Rule("tenth", lambda x: x * 0.1, lambda x: x / 10)
    assert rewritten(rule, lambda x: x * np.full(3, 0.1), data_type=data_type) == ["divide"]
    assert rewritten(rule, lambda x: x * [0.1, 0.1, 0.2], data_type=data_type) == ["multiply"]
    assert rewritten(rule, lambda x: x * 0.101, data_type=data_type) == ["multiply"]


def test_a_number_does_not_match_a_constant_that_broadcasts():
    rule = nw.Rule("times_one", lambda x: x * 1, lambda x: x)
    assert rewritten(rule, lambda x: L.tanh(x) * np.ones((2, 3))) == ["tanh"]
    assert rewritten(rule, lambda x: x * np.ones((4, 2, 3))) == ["multiply"]


def test_a_constant_parameter_matches_only_constants_and_never_changes_a_shared_one():
    rule = nw.Rule("reciprocal", lambda x, c: x / P.constant(c), lambda x, c: x * (1 / c.constant))

    def build(x):
        shared = x.network.add_constant([1.0, 2, 4])
        return x / shared + shared, 1 / (x * x + 1)

    assert rewritten(rule, build) == ["multiply", "add", "multiply", "add", "divide"]


def test_parameters_must_agree_unless_ignored():
    def exact(x):
        return L.softmax(x * 2, axis=-1)

    def replacement(x, last):
        return L.apply(last.descriptor.with_changes(beta=2), x)

    strict = nw.Rule("strict", exact, lambda x: L.softmax(x, beta=2))
    loose = nw.Rule("loose", lambda x: P.ignoring(L.softmax(x * 2, name="last"), "axis"), replacement)
    assert rewritten(strict, lambda x: L.softmax(x * 2, axis=1)) == ["softmax"]
    assert rewritten(strict, lambda x: L.softmax(x * 2, axis=0)) == ["multiply", "softmax"]
    assert rewritten(loose, lambda x: L.softmax(x * 2, axis=0)) == ["softmax"]


@pytest.mark.parametrize("bias", [None, normal(4)])
def test_any_layer_of_a_class_with_an_input_that_may_be_absent(bias):
    def pattern(x, w, b=None):
        return -P.any_layer(L.ConvolutionDescriptor, x, P.constant(w), b, name="conv")

    def replacement(x, w, b, conv):
        return L.apply(conv.descriptor, x, -w.constant, b and -b.constant)

    def build(x):
        return -L.convolution2d(x, normal(4, 2, 2, 3), bias, strides=2)

    assert rewritten(nw.Rule("negate", pattern, replacement), build, 1, 4, 4, 3) == ["convolution2d"]


def test_an_input_that_the_pattern_lacks_is_not_dropped():
    rule = nw.Rule("negate", lambda x, w: -L.fully_connected(x, w), lambda x, w: L.fully_connected(x, -w))
    assert rewritten(rule, lambda x: -L.fully_connected(x, normal(2, 3), normal(2))) == ["fully_connected", "negative"]


def test_optional_layers_and_alternatives():
    seen = []

    def replacement(x, sign):
        seen.append(sign and sign.name)
        return L.square(x)

    def pattern(x):
        value = P.optional(L.negative(x, name="sign"))
        return P.either(value * value, value**2)

    rule = nw.Rule("square", pattern, replacement)
    assert rewritten(rule, lambda x: (x * x, L.negative(x, name="minus") ** 2)) == ["square", "square"]
    assert seen == [None, "minus"]


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2, 1200])
def test_a_star_parameter_matches_any_number_of_inputs(count):
    rule = nw.Rule(
        "relu_once",
        lambda first, *rest: L.concat([L.relu(first), *map(L.relu, rest)], 0),
        lambda first, *rest: L.relu(L.concat([first, *rest], 0)),
    )
    assert rewritten(rule, lambda x: L.concat([L.relu(x) for _ in range(count + 1)], 0)) == ["concat", "relu"]
    assert rewritten(rule, lambda x: L.concat([L.relu(x), L.relu(x), x], 0)) == ["relu", "relu", "concat"]


def test_several_results_of_separate_layers():
    def pattern(x, a, b):
        return L.fully_connected(x, P.constant(a)), L.fully_connected(x, P.constant(b))

    def replacement(x, a, b):
        both = L.fully_connected(x, np.concatenate([a.constant, b.constant]))
        return L.split(both, [len(a.constant), len(b.constant)], axis=-1)

    def build(x):
        return L.fully_connected(x, normal(2, 3)), L.fully_connected(x, normal(4, 3))

    assert rewritten(nw.Rule("siblings", pattern, replacement), build) == ["fully_connected", "splitter"]


def test_several_results_of_one_layer():
    rule = nw.Rule("rejoin", lambda x: L.concat(L.split(x, 2, 0), 0), lambda x: x)
    assert rewritten(rule, lambda x: L.concat(L.split(-x, 2, 0), 0)) == ["negative"]
    assert rewritten(rule, lambda x: L.concat(L.split(x, 2, 0)[::-1], 0)) == ["splitter", "concat"]


def test_the_engine_guards_results_that_are_needed_elsewhere():
    def build(x):
        gate = L.sigmoid(x)
        return x * gate, gate

    sharing = nw.Rule("swish", lambda x: x * L.sigmoid(x), L.swish, allow_shared=True)
    assert rewritten(SWISH, build) == ["sigmoid", "multiply"]
    assert rewritten(sharing, build) == ["sigmoid", "swish"]


def test_rules_reach_into_bodies():
    network, x = start(2)
    condition = network.add_input("c", nw.TensorInfo((), "bool"))
    network.add_output("y", L.if_else(condition, lambda t: t * L.sigmoid(t), L.relu, [x], name="if")[0])
    report = nw.Report()
    assert "function=swish" in str(nw.optimize(network, [SWISH], verify=True, report=report))
    assert str(report) == "swish: 1, first at if/then_branch/sigmoid#1, if/then_branch/multiply#1"


@pytest.mark.parametrize(
    ("build", "answer"),
    [
        (lambda x: x * L.sigmoid(x), "'swish' fires at ElementwiseBinary"),
        (L.relu, "which is a ElementwiseBinary"),
        (lambda x: x + L.sigmoid(x), "has operation=add, not multiply"),
        (lambda x: x * L.tanh(x, name="gate"), "Activation 'gate' has function=tanh, not sigmoid"),
        (lambda x: x * L.sigmoid(-x), "reads one tensor twice, but 'negative#1' is another"),
        (lambda x: (gate := L.sigmoid(x), L.relu(gate, name="other"), x * gate)[2], "also read by Activation 'other'"),
    ],
)
def test_a_rule_says_why_it_does_not_fire(build, answer):
    network, x = start(2)
    y = build(x)
    network.add_output("y", y)
    before = str(network)
    assert answer in nw.explain(SWISH, y.layer)
    assert str(network) == before


def test_a_condition_can_give_its_own_reason():
    rule = nw.Rule("small", lambda x: L.relu(x), L.absolute, lambda x: x.info.size < 2 or f"{x.name} is too large")
    assert nw.explain(rule, L.relu(start(2)[1]).layer).endswith(": x is too large")


def test_a_decorated_replacement_gives_its_name_and_docstring():
    @nw.Rule.replacing(lambda x: x * L.sigmoid(x), lambda x: x.info.rank == 2, tolerance=0.5)
    def gated(x):
        """One layer for two."""
        return L.swish(x)

    assert (gated.name, gated.__doc__, gated.tolerance) == ("gated", "One layer for two.", 0.5)
    assert rewritten(gated, lambda x: x * L.sigmoid(x)) == ["swish"]
    assert rewritten(gated, lambda x: x * L.sigmoid(x), 4) == ["sigmoid", "multiply"]


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (lambda x: x, L.relu, "at least one layer"),
        (lambda x, y: -x, L.relu, "does not read its parameter 'y'"),
        (lambda x: -x, lambda x, y: x, "takes 'y', which is not among"),
        (lambda x: L.reshape(x, x.info.shape), L.relu, "have no types"),
        (lambda x: None, L.relu, "must return a slot"),
        (lambda *xs: -xs[0], L.relu, "any number of inputs"),
        (lambda x: P.ignoring(-x, "axis"), L.relu, "no field of ElementwiseUnary called 'axis'"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_when_it_is_made(pattern, replacement, cause):
    with pytest.raises(nw.NetwrightError, match=f"'odd' cannot be made.*{cause}"):
        nw.Rule("odd", pattern, replacement)


def test_rules_that_undo_each_other_are_stopped_at_once_however_large_the_network():
    fuse_count = []
    apart = nw.Rule("apart", L.swish, lambda x: fuse_count.append(1) or x * L.sigmoid(x))
    network, x = start(2)
    for _ in range(300):
        x = L.relu(L.swish(x))
    network.add_output("y", x)
    with pytest.raises(nw.NetwrightError, match="'apart', 'swish' keep applying"):
        nw.optimize(network, [SWISH, apart])
    assert len(fuse_count) < 50


def test_where_and_comparisons_can_be_matched():
    rule = nw.Rule("relu", lambda x: L.where(x > 0, x, 0), L.relu)
    assert rewritten(rule, lambda x: L.where(x > 0, x, 0)) == ["relu"]
