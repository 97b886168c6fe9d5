"""Patterns match sums, products and the like in any order and grouping."""

import functools
import itertools
import operator

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright import patterns as P
from netwright.testing import check_declines, check_rule
from support.networks import start

GELU = nw.Rule("gelu", lambda x: 0.5 * x * (1 + L.erf(x / 2**0.5)), lambda x: L.gelu(x))


def groupings(join, terms):
    if len(terms) == 1:
        yield terms[0]
    for cut in range(1, len(terms)):
        for left, right in itertools.product(groupings(join, terms[:cut]), groupings(join, terms[cut:])):
            yield join(left, right)


def bindings(pattern, result, **options):
    """The names of what the pattern's parameters stand for, in each match that is offered to a condition."""
    seen = []
    rule = nw.Rule("spy", pattern, L.relu, lambda *found: seen.append(tuple(each.name for each in found)), **options)
    if rule.may_fire_at(result.layer):
        rule.propose(result.layer)
    return seen


def inputs(names, info=None):
    network = nw.INetwork()
    return [network.add_input(name, info or nw.TensorInfo((2,))) for name in names]


def kinds(network):
    return [layer.descriptor.default_name() for layer in network.layers if layer.computes]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("join", [lambda a, b, c: (a * b) * c, lambda a, b, c: a * (b * c)])
def test_gelu_matches_however_it_is_grouped(order, join):
    def build(x):
        factors = [x.network.add_constant(np.float32(0.5)), x, L.erf(x / 2**0.5) + 1]
        return join(*(factors[index] for index in order))

    assert kinds(check_rule(GELU, build, (5,))) == ["gelu"]


@pytest.mark.parametrize(
    ("join", "data_type"),
    [(L.add, "int32"), (L.multiply, "float32"), (L.maximum, "float32"), (L.minimum, "int8"), (L.logical_or, "bool")],
)
def test_every_order_of_every_grouping_is_offered_once(join, data_type):
    for result in groupings(join, inputs("abcd", nw.TensorInfo((2,), data_type))):
        found = bindings(lambda a, b, c, d: join(join(join(a, b), c), d), result, allow_shared=True)
        assert sorted(found) == list(itertools.permutations("abcd"))


def test_other_operations_are_not_regrouped():
    a, b, c = inputs("abc")
    assert not bindings(lambda x, y, z: x - y - z, a - (b - c))
    assert not bindings(lambda x, y, z: x * y * z, a * (b + c))
    difference = L.squared_difference
    found = bindings(lambda x, y, z: difference(difference(x, y), z), difference(a, difference(b, c)))
    assert found == [("b", "c", "a"), ("c", "b", "a")]


def test_a_users_layer_that_does_not_commute_keeps_its_order():
    @nw.layer_type("test_regrouping.Compose")
    class Compose(nw.BaseDescriptor):
        traits = nw.Trait.ASSOCIATIVE

        def infer(self, left, right):
            return left

    join = functools.partial(L.apply, Compose())
    a, b, c = inputs("abc")
    assert bindings(lambda x, y, z: join(join(x, y), z), join(a, join(b, c))) == [("a", "b", "c")]


def test_the_written_grouping_comes_first_and_a_parameter_may_be_a_whole_sum():
    a, b, c, d = inputs("abcd")
    first = L.add(a, b, name="ab")
    assert bindings(lambda x, y: x + y, first + c) == [("ab", "c"), ("c", "ab")]
    found = bindings(lambda x, y, z: x + y + z, (first + c) + d)
    assert found[:2] == [("ab", "c", "d"), ("c", "ab", "d")]
    assert sorted(found) == sorted(itertools.permutations(["ab", "c", "d"]))


def test_a_parameter_may_be_a_product_itself():
    result = check_rule(GELU, lambda a: (x := a * a) * (1 + L.erf(x / 2**0.5)) * 0.5, (5,))
    assert kinds(result) == ["multiply", "gelu"]


def test_an_inner_result_that_another_layer_reads_stays():
    def build(x):
        inner = x * (1 + L.erf(x / 2**0.5))
        return inner * 0.5, inner

    check_declines(GELU, build, (5,), because="'multiply#1' is also read by")
    sharing = nw.Rule("gelu", lambda x: 0.5 * x * (1 + L.erf(x / 2**0.5)), L.gelu, allow_shared=True)
    assert sorted(kinds(check_rule(sharing, build, (5,)))) == ["add", "divide", "erf", "gelu", "multiply"]


def test_quantized_layers_match_only_as_written():
    a, b, c = inputs("abc", nw.TensorInfo((2,), "int8", nw.Quantization(0.1, 0)))
    join = functools.partial(L.add, requantize=nw.Requantization(nw.Quantization(0.1, 0)))
    found = bindings(lambda x, y, z: join(join(x, y), z), join(a, join(b, c)))
    assert found == [("b", "c", "a"), ("c", "b", "a")]
    rule = nw.Rule("r", lambda x, y: L.maximum(L.maximum(x, x), y), lambda x, y: L.maximum(x, y))
    assert "is quantized" in nw.explain(rule, L.maximum(a, L.maximum(a, b)).layer)


def test_a_number_may_fill_the_shape_of_any_operand_but_not_enlarge_them():
    rule = nw.Rule("product", lambda x, y: x * 1 * y, lambda x, y: x * y)
    check_rule(rule, lambda x, y: x * (y * np.ones((2, 3), "float32")), (2, 1), (3,))
    check_declines(rule, lambda x, y: x * (y * np.ones((2, 3), "float32")), (1, 3), (3,), because="enlarges")
    check_declines(rule, lambda x, y: x * (y * np.ones((1, 3), "float32")), (3,), (3,), because="enlarges")


def test_an_inner_layer_that_is_named_or_read_twice_keeps_its_place():
    a, b, c = inputs("abc")
    assert bindings(lambda x, y, z: L.add(x, y, name="first") + z, a + (b + c)) == [("b", "c", "a"), ("c", "b", "a")]
    assert not bindings(lambda x, y: (both := x * y) * both, (a * a) * (b * b))
    assert len(bindings(lambda x, y, z: L.add(x + y, z, name="last"), a + (b + c))) == 6


def test_chains_within_repeats_and_further_results():
    rule = nw.Rule(
        "scale_once",
        lambda *parts: L.concat([part * 2 * 4 for part in parts], 0),
        lambda *parts: L.concat(parts, 0) * 8,
    )
    check_rule(rule, lambda a, b: L.concat([a * 4 * 2, b * 2 * 4], 0), (2,), (3,))
    both = nw.Rule("both", lambda x: (L.relu(x), x * 2 * 4), lambda x: (L.maximum(x, 0), x * 8))
    _, x = start(2)
    first, two = L.relu(x), x.network.add_constant(np.float32(2))
    _ = x * (two * 4)
    assert isinstance(both.propose(first.layer), nw.Patch)


def test_a_rule_that_only_moves_brackets_ends():
    rule = nw.Rule("gather", lambda x, a, b: x * P.constant(a) * P.constant(b), lambda x, a, b: x * (a * b))
    assert kinds(check_rule(rule, lambda x: x * 2 * 4, (3,))) == ["multiply", "multiply"]


def test_the_search_is_bounded_whatever_the_length_of_the_sum():
    def ten(a, b, c, d, e, f, g, h, i, j):
        return a + b + c + d + e + f + g + h + i + j

    def six(a, b, c, d, e, f):
        return a + b + c + d + e + f

    total = functools.reduce(operator.add, inputs(f"x{index}" for index in range(200)))
    assert len(set(bindings(six, total))) == 720
    assert len(bindings(ten, total)) < 5000
    assert "too many groupings" in nw.explain(nw.Rule("never", ten, L.relu, lambda: False), total.layer)


def test_default_rules_do_not_regroup_exact_arithmetic():
    network, x = start(3)
    network.add_output("y", (x + 2.0**23) + -(2.0**23))
    result = nw.compile(network, ["CpuRef"])(np.float32([0.25, 1.75, 2.5]))
    np.testing.assert_array_equal(result, [0, 2, 2])
