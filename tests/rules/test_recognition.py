import math

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import recognition
from support.networks import normal, run, start

GAMMA, BETA = normal(8, seed=1), normal(8, seed=2)
LOWEST = float(np.finfo(np.float32).min)


def left_of(network, feeds, rules=recognition.RULES):
    """The kinds of layer that the rules leave, with the results checked."""
    result = nw.optimize(network, rules, verify=True)
    for got, want in zip(run(result, **feeds), run(network, **feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
    return [layer.descriptor.default_name() for layer in result.layers if layer.computes]


def recognized(build, rules=recognition.RULES):
    network, x = start("batch", 5, 8)
    results = build(x)
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        network.add_output(f"y{index}", result)
    return left_of(network, {"x": normal(2, 5, 8) * 3}, rules)


def mean(x, axes=-1):
    return L.reduce_mean(x, axes, keep_dims=True)


def torch_norm(x, axes=-1):
    centered = x - mean(x, axes)
    return centered / L.sqrt(mean(centered**2, axes) + 1e-5)


def keras_norm(x, gamma=GAMMA, beta=BETA):
    average = mean(x)
    factor = L.rsqrt(mean(L.squared_difference(x, average)) + 1e-3)
    factor = factor if gamma is None else factor * gamma
    return x * factor + (-average * factor if beta is None else beta - average * factor)


def tf2onnx_norm(x):
    average = mean(x)
    centered = x - average
    factor = 1 / L.sqrt(mean(centered * centered) + 1e-12) * GAMMA
    return x * factor + (BETA - average * factor)


FORMULAS = [
    ("gelu", lambda x: x * (L.erf(x / 1.4142135) + 1) * 0.5),
    ("gelu", lambda x: (0.5 * x) * (1 + L.erf(x * 0.70710678))),
    ("gelu", lambda x: x * (0.5 + L.erf(x / 1.41421) / 2)),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + L.tanh(0.7978846 * (x + 0.044715 * x**3)))),
    ("gelu_tanh", lambda x: x * (0.5 * (1 + L.tanh(0.7978846 * (x + 0.044715 * (x * x * x)))))),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + L.tanh(x * 0.7978846 * (1 + 0.044715 * x * x)))),
    ("swish", lambda x: L.sigmoid(x) * x),
    ("swish", lambda x: x * L.sigmoid(1.702 * x)),
    ("swish", lambda x: x / (np.exp(-x) + 1)),
    ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ("relu", lambda x: np.maximum(0, x)),
    ("softmax", lambda x: (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(-2, keepdims=True)),
    ("hard_swish", lambda x: x * L.relu6(x + 3) / 6),
    ("hard_swish", lambda x: x * (L.relu6(x + 3) * 0.16666667)),
    ("hard_swish", lambda x: x * L.hard_sigmoid(x, 1 / 6)),
    ("hard_sigmoid", lambda x: L.relu6(x + 3) / 6),
    ("layer_normalization", torch_norm),
    ("layer_normalization", lambda x: torch_norm(x) * GAMMA + BETA),
    ("layer_normalization", lambda x: BETA + torch_norm(x, (1, 2))),
    ("layer_normalization", lambda x: GAMMA * (d := x - mean(x)) * (mean(L.square(d)) + 1e-6) ** -0.5),
    ("layer_normalization", keras_norm),
    ("layer_normalization", lambda x: keras_norm(x, None, None)),
    ("layer_normalization", tf2onnx_norm),
    ("rms_normalization", lambda x: GAMMA * (x * (1 / L.sqrt(mean(x**2) + 1e-6)))),
    ("rms_normalization", lambda x: x * L.rsqrt(mean(x * x) + 1e-6)),
]


@pytest.mark.slow_except_every(7)
@pytest.mark.parametrize(("name", "build"), FORMULAS)
def test_a_formula_becomes_one_layer(name, build):
    assert recognized(build) == [name]


@pytest.mark.slow_except_every(11)
@pytest.mark.parametrize(("name", "build"), FORMULAS)
def test_the_other_default_rules_do_not_hide_a_formula(name, build):
    def block(x):
        return L.fully_connected(build(L.fully_connected(x, normal(8, 8) / 3) + BETA), normal(4, 8))

    assert recognized(block, None) == ["fully_connected", name, "fully_connected"]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x * (L.erf(x / 1.41) + 1) * 0.5,
        lambda x: x * (L.erf(-x / 1.4142135) + 1) * 0.5,
        lambda x: x * L.sigmoid(x + 1),
        lambda x: L.sigmoid(x) / x,
        lambda x: np.ones((1, 1, 1, 1)) / (1 + np.exp(-x)),
        lambda x: np.maximum(x, np.zeros((3, 1, 1, 1))),
        lambda x: (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(2, keepdims=True),
        lambda x: (e := np.exp(x - x.max((1, 2), keepdims=True))) / e.sum((1, 2), keepdims=True),
        lambda x: x * L.hard_sigmoid(x),
        lambda x: L.bounded_relu(x + 3, -1, 6) / 6,
        lambda x: x * L.sigmoid(x * np.ones((1, 1, 1, 1))),
        lambda x: (gate := L.sigmoid(x), x * gate),
        lambda x: x / L.sqrt(mean(L.square(x - mean(x))) + 1e-5),
        lambda x: (x - mean(x)) / L.sqrt(mean(x * x) + 1e-5),
        lambda x: x / (L.sqrt(mean(x * x)) + 1e-2),
        lambda x: (root := L.sqrt(mean(x * x) + 1e-5), x / root),
        lambda x: L.layer_normalization(x) * normal(3, 1, 1, 8),
        lambda x: L.layer_normalization(x, None, BETA) * GAMMA,
    ],
)
def test_a_near_miss_stays(build):
    assert recognized(build) == recognized(build, [])


def test_a_deviation_that_is_computed_twice_is_recognized_by_the_default_rules():
    left = recognized(lambda x: (x - mean(x)) / L.sqrt(mean((x - mean(x)) ** 2) + 1e-6), None)
    assert left == ["layer_normalization"]


def test_a_mean_over_other_axes_is_not_part_of_the_normalization():
    def build(x):
        centered = x - mean(x, 1)
        return centered / L.sqrt(mean(centered * centered) + 1e-5)

    assert recognized(build) == ["reduce_mean", "subtract", "rms_normalization"]


def attended(scores, rules=recognition.RULES, heads=(3,), key_batch="batch", axis=-1):
    """The second item's keys are all hidden."""
    network = nw.INetwork()
    q, k, v = (
        network.add_input(name, nw.TensorInfo((batch, *heads, "length", 4)))
        for name, batch in zip("qkv", ["batch", key_batch, key_batch], strict=True)
    )
    shape = (*[1] * len(heads), 1)
    seen = network.add_input("seen", nw.TensorInfo(("batch", *shape, "length"), "bool"))
    network.add_output("y", L.batch_matmul(L.softmax(scores(q, k, seen), axis), v))
    feeds = {name: normal(2, *heads, 5, 4, seed=seed) for seed, name in enumerate("qkv")}
    return left_of(network, feeds | {"seen": (np.arange(10) < 3).reshape(2, *shape, 5)}, rules)


def dot(q, k):
    return L.batch_matmul(q, k, transpose_right=True)


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("heads", [(3,), ()])
@pytest.mark.parametrize("rules", [recognition.RULES, None])
@pytest.mark.parametrize(
    "scores",
    [
        lambda q, k, seen: dot(q, k),
        lambda q, k, seen: dot(q * 0.5, k),
        lambda q, k, seen: dot(q, k) / 2 + (1 - L.cast(seen, "float32")) * LOWEST,
        lambda q, k, seen: (L.where(seen, 0.0, -30.0) + dot(q, k)) * 0.5,
        lambda q, k, seen: dot(q * 0.7, k * 0.7) + L.where(seen, 0.0, -math.inf),
        lambda q, k, seen: L.where(seen, dot(q, k) * 0.5, -1e9),
        lambda q, k, seen: L.where(L.logical_not(seen), LOWEST, dot(q, k)),
        lambda q, k, seen: L.where(seen, dot(q, k), -math.inf),
        lambda q, k, seen: L.where(seen, dot(q, k), -1.0),
        lambda q, k, seen: L.tanh(dot(q, k) * 0.7 / 3) * 3 + L.where(seen, 0.0, LOWEST),
        lambda q, k, seen: (L.tanh(dot(q, k)) * 5 + L.where(seen, 0.0, -3.0)) * 0.5,
    ],
)
def test_attention_keeps_its_results_even_for_a_query_that_sees_no_key(scores, rules, heads):
    left = attended(scores, rules, heads)
    assert "attention" in left
    assert not {"softmax", "batch_mat_mul", "batch_matmul"} & set(left)


def test_the_transpose_of_the_keys_goes():
    left = attended(lambda q, k, seen: L.batch_matmul(q * 0.7, L.transpose(k, (0, 1, 3, 2)) * 0.7))
    assert left == ["attention"]


@pytest.mark.parametrize(
    ("scores", "options"),
    [
        (lambda q, k, seen: L.where(seen, dot(q, k), -1.0) * 2, {}),
        (lambda q, k, seen: dot(q, k) * normal(3, 1, 1), {}),
        (lambda q, k, seen: L.tanh(dot(q, k) * -1) * -2, {}),
        (lambda q, k, seen: dot(q, k), {"axis": 2}),
        (lambda q, k, seen: dot(q, k), {"key_batch": "other"}),
        (lambda q, k, seen: dot(q, k) + normal(2, 1, 1, 1), {}),
        (lambda q, k, seen: (scores := dot(q, k), q.network.add_output("scores", scores))[0], {}),
    ],
)
def test_what_attention_cannot_do_stays(scores, options):
    assert "attention" not in attended(scores, **options)


def torch_group_norm(shape, rows, result, scale=None, bias=None, shares_rows=False):
    network, x = start(*shape)
    grouped = L.reshape(x, rows)
    network.add_output("y", L.reshape(L.instance_normalization(grouped, scale, bias, layout="NCHW"), result))
    if shares_rows:
        network.add_output("rows", grouped)
    return left_of(network, {"x": normal(*(2 if size == "n" else size for size in shape))})


def test_an_instance_normalization_of_gathered_groups_is_a_group_normalization():
    image, norm = (2, 6, 4, 5), "group_normalization"
    assert torch_group_norm(("n", 6, 4, 5), (-1, 3, 40), (-1, 6, 4, 5), np.ones(3, np.float32)) == [norm]
    assert torch_group_norm(image, (2, 3, -1), image, normal(3), np.float32(2)) == [norm]
    assert torch_group_norm(image, (2, 2, 3, 20), (2, 6, 20)) == ["reshape", norm]
    assert sorted(torch_group_norm(image, (2, 3, -1), image, shares_rows=True)) == [norm, "reshape"]


@pytest.mark.parametrize(
    ("rows", "result"), [((2, 4, 30), (2, 6, 4, 5)), ((1, 3, 80), (2, 6, 4, 5)), ((2, 3, 40), (2, 120))]
)
def test_other_reshapes_around_an_instance_normalization_stay(rows, result):
    assert "instance_normalization" in torch_group_norm((2, 6, 4, 5), rows, result)
