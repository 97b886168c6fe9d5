import pickle

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright import patterns as P
from support.networks import normal, run, start, types


def network_of(build, shape=("batch", 16, 16, 8), data_type="float32"):
    """`build` in the middle of other layers."""
    network, x = start(*shape, data_type=data_type)
    y = build(L.negative(x, name="before"))
    y.layer.name = "culprit"
    network.add_output("y", L.negative(y, name="after"))
    return network


def pool(x, **options):
    return L.max_pooling2d(x, 3, **options)


WRONG = {
    "negatives": (lambda x: L.sqrt(L.square(x)), lambda x: x),
    "large values": (L.relu6, L.relu),
    "zeros": (lambda x: L.divide(x, x), lambda x: x * 0 + 1),
    "ties": (lambda x: L.activation(x, "thresholded_relu", 1), lambda x: x * L.relu6((x - 1) * 1e30 + 1) / 6),
    "borders": (lambda x: pool(L.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])), lambda x: pool(x, padding=1)),
    "axes": (lambda x: L.softmax(x, 1), lambda x: L.softmax(x, 2)),
    "a small error": (L.gelu, lambda x: L.gelu(x, approximate=True)),
}


@pytest.mark.slow
@pytest.mark.parametrize("flaw", WRONG)
def test_a_wrong_rule_is_caught_named_and_shrunk(flaw):
    pattern, replacement = WRONG[flaw]
    rule, network = nw.Rule(flaw, lambda x: pattern(x), lambda x: replacement(x)), network_of(pattern)
    text = str(network)
    with pytest.raises(nw.VerificationError, match=f"the rule '{flaw}' changes the result of .*'culprit'") as caught:
        nw.optimize(network, [*nw.DEFAULT_RULES, rule], verify=True)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.rule, error.layers[-1], str(network)) == (flaw, "culprit", text)
    assert [layer.name for layer in error.reproducer.layers if layer.computes] == list(error.layers)
    assert sum(array.size for array in error.inputs.values()) <= 4
    before, after = run(error.reproducer, **error.inputs), run(nw.optimize(error.reproducer, [rule]), **error.inputs)
    assert not np.allclose(before, after, equal_nan=True)


RIGHT = {
    "reassociation": (lambda x: (x * 0.1) * 3 + x, lambda x: x * 1.3),
    "cancellation": (lambda x: (x + 1) * (x + 1) - (x * x + 1), lambda x: 2 * x),
    "amplification": (lambda x: L.exp(x * 0.7) * L.exp(x * 1.3), lambda x: L.exp(x * 2)),
    "outside the domain": (lambda x: 1 / L.sqrt(x), L.rsqrt),
    "a softmax by hand": (lambda x: L.exp(x) / L.reduce_sum(L.exp(x), -1, keep_dims=True), L.softmax),
    "long sums": (lambda x: L.reduce_sum(x * 0.3, (1, 2)), lambda x: L.reduce_sum(x, (1, 2)) * 0.3),
}


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("data_type", ["float32", "float64"])
@pytest.mark.parametrize("kind", RIGHT)
def test_rounding_is_not_an_error(kind, data_type):
    pattern, replacement = RIGHT[kind]
    report, rule = nw.Report(), nw.Rule(kind, lambda x: pattern(x), lambda x: replacement(x))
    nw.optimize(network_of(pattern, data_type=data_type), [rule], verify=True, report=report)
    assert (report.counts, report.unchecked) == ({kind: 1}, [])


def test_a_lossy_rule_says_so_and_is_held_to_it():
    def approximate(tolerance):
        rule = nw.Rule("quick", L.gelu, lambda x: x * L.sigmoid(1.702 * x), tolerance=tolerance)
        return nw.optimize(network_of(L.gelu), [rule], verify=True)

    assert "gelu" not in str(approximate(0.021))  # this approximation is off by 0.0203 at most
    with pytest.raises(nw.VerificationError):
        approximate(0.01)


def test_a_rule_may_rely_on_what_feeds_its_layers():
    def after(function):
        def condition(x):
            return getattr(x.layer.descriptor, "function", None) == function

        network = network_of(lambda x: abs(L.activation(x, function)))
        return nw.optimize(network, [nw.Rule("needless", L.absolute, lambda x: x, condition)], verify=True)

    assert "absolute" not in str(after("sigmoid"))
    with pytest.raises(nw.VerificationError) as caught:
        after("tanh")
    assert types(caught.value.reproducer) == ["Activation", "ElementwiseUnary"]


def test_the_users_inputs_decide_when_they_are_given():
    rules = [nw.Rule("twice", lambda x: x + x, lambda x: 2 * x), nw.Rule("unbounded", L.relu6, L.relu)]
    network = network_of(lambda x: L.relu6(x + x), ("n",))
    assert "bounded_relu" not in str(nw.optimize(network, rules, verify=True, inputs={"x": [1, -2.5]}))
    with pytest.raises(nw.VerificationError, match=r"'unbounded'.*instead of 6"):
        nw.optimize(network, rules, verify=True, inputs={"x": [1, -3.5]})
    with pytest.raises(nw.NetwrightError, match="the input 'x' is missing"):
        nw.optimize(network, rules, verify=True, inputs={})


def test_integers_are_checked_exactly_and_with_negatives():
    rule = nw.Rule("floors", lambda a, b: L.divide(a, b), lambda a, b: a // b)
    with pytest.raises(nw.VerificationError, match="'floors'"):
        nw.optimize(network_of(lambda x: L.divide(x, 2), (4,), "int64"), [rule], verify=True)


def test_a_wrong_fold_of_weights_is_caught_even_on_a_small_channel():
    def replacement(x, w, c):
        scale = c.constant.copy()
        scale[-1] *= 1.5
        return L.convolution2d(x, w.constant * scale[:, None, None, None])

    rule = nw.Rule("scale", lambda x, w, c: L.convolution2d(x, P.constant(w)) * P.constant(c), replacement)
    network = network_of(lambda x: L.convolution2d(x, normal(3, 3, 3, 8)) * [10, 1, 0.01])
    with pytest.raises(nw.VerificationError) as caught:
        nw.optimize(network, [rule], verify=True)
    assert [array.shape for array in caught.value.inputs.values()] == [(1, 3, 3, 8)]


def test_a_replacement_that_fails_to_run_is_a_wrong_rule():
    rule = nw.Rule("fragile", lambda x: x * 1, lambda x: L.divide(x * x, x))
    with pytest.raises(nw.VerificationError, match=r"new layers fail.*divided by zero"):
        nw.optimize(network_of(lambda x: x * 1, (4,), "int32"), [rule], verify=True)


def test_only_the_rewritten_layers_run():
    network, x = start(4)
    (mystery,) = L.stand_in([x], "Mystery", [x.info])
    network.add_output("y", L.relu(L.relu(mystery)))
    report = nw.Report()
    nw.optimize(network, [nw.Rule("once", lambda x: L.relu(L.relu(x)), L.relu)], verify=True, report=report)
    assert (report.counts, report.unchecked) == ({"once": 1}, [])


def test_what_cannot_be_run_is_reported_as_unchecked():
    rule = nw.Rule("guess", lambda x: P.any_layer(L.StandInDescriptor, x), L.relu)
    report = nw.Report()
    with pytest.warns(UserWarning, match="1 rewrite.* unchecked.*'guess' at culprit"):
        nw.optimize(network_of(lambda x: L.stand_in([x], "Mystery", [x.info])[0]), [rule], verify=True, report=report)
    assert "not checked: guess at culprit" in str(report)


def test_ties_and_valid_indices_are_among_the_inputs():
    last = nw.Rule("last", lambda x: L.argmax(x, 1), lambda x: 4 - L.argmax(L.reverse(x, 1), 1))
    with pytest.raises(nw.VerificationError, match="'last'"):
        nw.optimize(network_of(lambda x: L.argmax(x, 1), (3, 5)), [last], verify=True)

    def look_up(replacement):
        rule = nw.Rule("table", lambda table, i: L.gather(L.negative(table), i), replacement)
        network, x = start(3, 2)
        network.add_output("y", L.gather(-x, network.add_input("i", nw.TensorInfo((40,), "int64"))))
        return nw.optimize(network, [rule], verify=True)

    assert types(look_up(lambda table, i: -L.gather(table, i))) == ["Gather", "ElementwiseUnary"]
    with pytest.raises(nw.VerificationError):
        look_up(lambda table, i: -L.gather(table, abs(i)))


def test_a_rule_that_does_something_else_without_its_context_raises_no_false_alarm():
    @nw.rule(L.ElementwiseUnaryDescriptor)
    def square_by_multiplying(layer):
        if layer.descriptor.operation != "square":
            return "it is no square"
        patch, source = nw.Patch(layer), layer.source()
        plain = patch.tap(source.layer.source() if source.layer.name == "before" else source)
        return patch.replace(layer.output, plain * plain)

    assert "square" not in str(nw.optimize(network_of(L.square), [square_by_multiplying], verify=True))


MASK = np.triu(np.full((8, 8), -1e9, np.float32), 1)
SUBTLE = {
    "beside a mask": (lambda x: x + MASK, lambda x: 2 * x + MASK, (8, 8), "float32"),
    "beside large values": (lambda x: L.exp(x) + 1, L.exp, (5000,), "float32"),
    "a far bound": (lambda x: L.minimum(x, 100), lambda x: x, (9,), "float32"),
    "a far integer bound": (lambda x: L.minimum(x, 100), lambda x: x, (9,), "int32"),
    "a threshold": (lambda x: L.cast(x >= 0.3, "int8"), lambda x: L.cast(x > 0.3, "int8"), (3,), "float32"),
    "all negative": (lambda x: L.argmax(L.relu(x), 0), lambda x: L.argmax(x, 0), (1000,), "float32"),
    "one size only": (lambda x: L.reduce_mean(x, 0), lambda x: L.reduce_sum(x, 0) / 3, ("n", 2), "float32"),
}


@pytest.mark.parametrize("flaw", SUBTLE)
def test_a_fault_that_ordinary_values_would_hide_is_caught(flaw):
    pattern, replacement, shape, data_type = SUBTLE[flaw]
    rule = nw.Rule(flaw, lambda x: pattern(x), lambda x: replacement(x))
    with pytest.raises(nw.VerificationError):
        nw.optimize(network_of(pattern, shape, data_type), [rule], verify=True)


def passes(pattern, replacement, shape, data_type="float32", tolerance=0.0):
    rule = nw.Rule("trial", lambda x: pattern(x), lambda x: replacement(x), tolerance=tolerance)
    report = nw.Report()
    try:
        nw.optimize(network_of(pattern, shape, data_type), [rule], verify=True, report=report)
    except nw.VerificationError:
        return False
    assert (report.counts, report.unchecked) == ({"trial": 1}, [])
    return True


def normalized(epsilon):
    return lambda x: L.rms_normalization(x, epsilon=epsilon)


ONE, FEW, MANY = (1, 1), (1, 10), (50, 1000)
EXTREME = {
    "softmax that overflows": (L.softmax, lambda x: L.exp(x) / L.reduce_sum(L.exp(x), -1, keep_dims=True)),
    "softplus that overflows": (L.soft_relu, lambda x: L.log1p(L.exp(x))),
    "a clamp beyond ordinary values": (L.relu, lambda x: L.bounded_relu(x, 0, 70)),
    "ten times the epsilon": (normalized(1e-6), normalized(1e-5)),
    "ten times a tiny epsilon": (normalized(1e-10), normalized(1e-9)),
}


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("shape", [ONE, FEW, MANY])
@pytest.mark.parametrize("flaw", EXTREME)
def test_a_fault_at_tiny_values_or_near_100_is_caught(flaw, shape):
    assert not passes(*EXTREME[flaw], shape)


@pytest.mark.parametrize("shape", [ONE, FEW, MANY])
@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        EXTREME["softmax that overflows"][::-1],
        EXTREME["softplus that overflows"][::-1],
        (L.tanh, lambda x: 2 * L.sigmoid(2 * x) - 1),
    ],
)
def test_a_right_rule_is_not_blamed_for_the_rounding_or_the_overflow_of_extremes(pattern, replacement, shape):
    assert passes(pattern, replacement, shape)


def test_digits_that_the_old_layers_lose_on_tiny_values_are_not_held_against_a_rule():
    assert passes(lambda x: (L.exp(x) - 1) / (abs(x) + 1e-4), lambda x: L.expm1(x) / (abs(x) + 1e-4), FEW)


def test_even_a_lossy_rule_keeps_finite_results_finite():
    assert not passes(*EXTREME["softplus that overflows"], FEW, tolerance=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [ONE, FEW, MANY])
@pytest.mark.parametrize("unit", [1, 1e-4])
def test_a_tolerance_means_the_same_for_any_shape_and_any_unit(shape, unit):
    def replaced_by(function):
        return passes(lambda x: L.gelu(x) * unit, lambda x: function(x) * unit, shape, tolerance=0.021)

    assert replaced_by(lambda x: x * L.sigmoid(1.702 * x))  # off by 0.0203 at most
    assert not replaced_by(L.relu)  # off by 0.17


def test_results_that_cancel_are_not_blamed_on_the_rule():
    network, gamma, report = nw.INetwork(), np.float32([1, -1]), nw.Report()
    x = network.add_input("x", nw.TensorInfo((36, 2)))
    mean = L.reduce_mean(x, -1, keep_dims=True)
    factor = L.rsqrt(L.reduce_mean(L.squared_difference(x, mean), -1, keep_dims=True) + 0.1) * gamma
    network.add_output("y", x * factor + (gamma - mean * factor))
    nw.optimize(network, verify=True, report=report)
    assert report.counts["recognize_distributed_normalization"] == 1 and not report.unchecked
