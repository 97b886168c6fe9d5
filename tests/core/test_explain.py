"""`explain` gives the same true answer at every layer of a would-be match."""

import cProfile

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright import patterns as P
from netwright.strategies import rules
from support.networks import normal, start

ROOT_2 = 2**0.5
BORDER = [(0, 0), (1, 1), (1, 1), (0, 0)]
GELU = nw.Rule(
    "gelu",
    lambda x: 0.5 * x * (1 + L.erf(x / ROOT_2)),
    lambda x: L.gelu(x),
    lambda x: x.info.rank > 1 or "only for batches",
)
NEGATED = nw.Rule(
    "negated", lambda x, w: -L.fully_connected(x, P.constant(w)), lambda x, w: L.fully_connected(x, -w.constant)
)


def answers(rule, build, *shape):
    """What `explain` says after the layer's name, for each layer and constant that `build` adds."""
    network, x = start(*(shape or (2, 4)))
    network.add_output("y", build(x))
    before = str(network)
    asked = [each for each in network.layers if each.binding_id is None and each.name != "outside"]
    found = {nw.explain(rule, layer).split(f" at {layer}", 1)[1] for layer in asked}
    assert str(network) == before
    return found


def gelu(x, half=0.5, root=ROOT_2, erf=L.erf):
    return x * (erf(x / root) + 1) * half


def shared_gelu(x):
    inner = L.multiply(x, L.erf(x / ROOT_2) + 1, name="inner")
    L.relu(inner, name="outside")
    return inner * 0.5


def softmax(x, peak=1, keep_dims=True):
    powers = L.exp(x - L.reduce_max(x, peak, keep_dims=keep_dims, name="peak"))
    return powers / L.reduce_sum(powers, 1, keep_dims=True)


def attention(x, scale):
    return L.softmax((x @ L.transpose(x, (0, 2, 1))) * scale) @ x


@pytest.mark.parametrize(
    ("rule", "build", "reason"),
    [
        (GELU, lambda x: gelu(x, root=1.5), "'divide#1.right' is not the constant 1.4142135, but 1.5"),
        (GELU, lambda x: gelu(x, half=0.6), "'multiply#2.right' is not the constant 0.5, but 0.6"),
        (GELU, lambda x: gelu(x, erf=L.tanh), "Activation 'tanh#1' is not an erf"),
        (GELU, shared_gelu, "the result of ElementwiseBinary 'inner' is also read by Activation 'outside'"),
        (
            GELU,
            lambda x: gelu(x, erf=lambda t: L.cast(L.erf(t), "float32")),
            "Cast 'cast#1' is in the way, since the pattern has no such layer",
        ),
        (
            GELU,
            lambda x: x * (L.erf(x / ROOT_2) + 1),
            "the pattern has a multiply with 0.5 after 'x', which the network lacks",
        ),
        (
            GELU,
            lambda x: L.relu(x) * (L.erf(x / ROOT_2) + 1) * 0.5,
            "the pattern reads one tensor twice, but 'relu#1' is another (the first is 'x')",
        ),
        (
            GELU,
            lambda x: x * (L.erf(x * 0.75) + 1) * 0.5,
            "ElementwiseBinary 'multiply#1' has operation=multiply, not divide; "
            "'multiply#1.right' is not the constant 1.4142135, but 0.75",
        ),
        (
            GELU,
            lambda x: gelu(x, half=np.full((3, 2, 4), 0.5, "float32")),
            "a constant enlarges the result of ElementwiseBinary 'multiply#2', unlike the pattern's number",
        ),
        (
            NEGATED,
            lambda x: -L.fully_connected(x, normal(3, 4), normal(3), name="dense"),
            "FullyConnected 'dense' has the input 'bias', which the pattern lacks",
        ),
        (NEGATED, lambda x: -L.fully_connected(x, L.relu(x)), "'relu#1' is not a constant"),
        (
            NEGATED,
            lambda x: L.fully_connected(x, normal(3, 4), name="dense"),
            "the pattern has a negative after 'dense', which the network lacks",
        ),
        (
            rules.recognize_softmax,
            lambda x: softmax(x, 0),
            "the maximum and the sum are not along the same single axis",
        ),
        (rules.recognize_softmax, lambda x: softmax(x, 0, False), "Reduce 'peak' has keep_dims=False, not True"),
    ],
)
def test_every_layer_of_a_near_miss_gives_the_real_reason(rule, build, reason):
    assert answers(rule, build) == {f": {reason}"}


def test_a_rule_that_fires_once_is_explained_as_itself():
    assert answers(*nw.once(GELU), lambda x: gelu(x, erf=L.tanh)) == {": Activation 'tanh#1' is not an erf"}


def test_a_condition_speaks_in_its_own_words():
    assert answers(GELU, gelu, 4) == {": only for batches"}


@pytest.mark.parametrize("rule", [GELU, rules.recognize_activation])
def test_every_layer_of_a_match_names_them_all(rule):
    assert answers(rule, gelu) == {", and rewrites 'divide#1', 'erf#1', 'add#1', 'multiply#1', 'multiply#2'"}


def test_a_function_rule_names_the_layers_that_it_reads_past():
    found = answers(
        rules.fold_pad_into_convolution, lambda x: L.convolution2d(L.pad(x, BORDER), normal(3, 2, 2, 2)), 1, 4, 4, 2
    )
    assert found == {", and rewrites 'pad#1', 'convolution2d#1'"}


@pytest.mark.parametrize(
    ("rule", "build", "shape", "reason"),
    [
        (rules.recognize_attention, lambda x: attention(x, -1), (2, 4, 4), "the scale or the cap is negative"),
        (
            rules.fuse_bias,
            lambda x: L.relu(L.fully_connected(x, normal(3, 4)) + normal(2, 1), name="outside"),
            (2, 4),
            "the constant is not one value for each channel",
        ),
    ],
)
def test_a_function_rule_gives_the_reason_of_the_attempt_that_got_furthest(rule, build, shape, reason):
    found = answers(rule, build, *shape)
    assert found
    assert all(reason in each and ";" not in each for each in found)


def test_layers_beside_a_match_are_not_part_of_it():
    _, x = start(2, 4)
    before = L.tanh(x)
    after = L.relu(before * ((L.erf(before / ROOT_2) + 1) * 0.5))
    assert "it only feeds the match of 'divide#1'" in nw.explain(GELU, before.layer)
    assert "it is not part of anything like a match" in nw.explain(GELU, after.layer)


def test_a_layer_that_loses_to_another_match_is_told_so():
    rule = nw.Rule("subtract", lambda x, y: -x + y, lambda x, y: y - x)
    _, x = start(2)
    first, second = L.negative(x, name="first"), L.negative(x)
    L.add(first, second, name="sum")
    assert nw.explain(rule, second.layer).endswith("another match comes first, of 'first', 'sum'")


def test_a_running_profiler_is_left_alone():
    _, x = start(2, 4)
    result = L.fully_connected(x, normal(3, 4)) + normal(2, 1)
    with cProfile.Profile():
        assert "one value for each channel" in nw.explain(rules.fuse_bias, result.layer.source().layer)
