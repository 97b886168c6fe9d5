"""Recognized attention gives what its formula gives, whatever the padding holds."""

import math

import numpy as np
import onnxruntime
import pytest

import netwright as nw
from netwright import layers as L
from support.litert_process import run_file
from support.networks import normal, run, start, types

LOWEST = float(np.finfo(np.float32).min)
# The second item is padded from its sixth key on, and the third is all padding.
PADDED = (np.arange(8) >= np.array([[8], [5], [0]])).reshape(3, 1, 1, 8)


def attending(masked, shape=(3, 2, 8, 16), data_type="float32"):
    network = nw.INetwork()
    q, k, v = (network.add_input(name, nw.TensorInfo(shape, data_type)) for name in "qkv")
    padded = network.add_input("padded", nw.TensorInfo(PADDED.shape, "bool"))
    network.add_output("y", L.softmax(masked(q @ L.transpose(k, (0, 1, 3, 2)) * 0.25, padded)) @ v)
    return network


def feeds_with(**junk):
    feeds = {name: normal(3, 2, 8, 16, seed=seed) for seed, name in enumerate("qkv")}
    for name, value in junk.items():
        feeds[name] = np.where(PADDED.swapaxes(2, 3), np.float32(value), feeds[name])
    return feeds | {"padded": PADDED}


def by_formula(masked, q, k, v, padded):
    with np.errstate(all="ignore"):
        scores = masked(q @ k.swapaxes(2, 3) * 0.25, padded)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) @ v


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
@pytest.mark.parametrize("fill", [LOWEST, -1e9, -1e4, -math.inf])
def test_a_masked_fill_hides_whatever_the_padding_holds(fill, backend):
    network = nw.optimize(attending(lambda scores, padded: L.where(padded, fill, scores)), verify=True)
    model = nw.compile(network, [backend, "CpuRef"][backend == "CpuRef" :])
    (attention,) = (layer for layer in network.layers if layer.type_name == "Attention")
    assert model.placement[attention.name] == backend
    for junk in ({"k": np.nan}, {"k": np.inf}, {"k": -3.4e38, "v": -3.4e38}, {"k": 1e30}):
        feeds = feeds_with(**junk)
        expected = by_formula(lambda scores, padded: np.where(padded, np.float32(fill), scores), **feeds)
        assert np.isfinite(expected[:2]).all()
        np.testing.assert_allclose(model.run(feeds)["y"], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("backends", [["CpuRef"], ["CpuAcc", "CpuRef"]])
@pytest.mark.parametrize("addend", [LOWEST, -math.inf])
def test_an_added_mask_hides_no_nan(addend, backends):
    network = nw.optimize(attending(lambda scores, padded: scores + L.where(padded, addend, 0.0)))
    assert "Attention" in types(network)
    feeds = feeds_with(k=np.nan)
    expected = by_formula(lambda scores, padded: scores + np.where(padded, np.float32(addend), 0), **feeds)
    assert np.isnan(expected[1]).all()
    np.testing.assert_allclose(nw.compile(network, backends).run(feeds)["y"], expected, rtol=1e-4, atol=1e-5)


def test_written_files_keep_the_fill(tmp_path):
    network, feeds = nw.optimize(attending(lambda scores, padded: L.where(padded, -1e9, scores))), feeds_with(k=np.nan)
    expected = by_formula(lambda scores, padded: np.where(padded, np.float32(-1e9), scores), **feeds)
    for suffix in ("onnx", "tflite", "nw"):
        nw.save(network, tmp_path / f"m.{suffix}")
    for (result,) in (
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feeds),
        run_file(tmp_path / "m.tflite", list(feeds.values())),
        run(nw.load(tmp_path / "m.nw"), **feeds),
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def test_a_mask_that_swallows_float16_scores_still_does():
    def masked(scores, padded):
        return scores + L.cast(padded, "float16") * -6e4

    network = attending(masked, data_type="float16")
    feeds = {name: array if name == "padded" else array.astype(np.float16) for name, array in feeds_with().items()}
    means = np.broadcast_to(feeds["v"][2].mean(1, keepdims=True), (2, 8, 16))
    # CpuAcc, like ONNX Runtime, would not round the sum.
    np.testing.assert_allclose(nw.compile(network, ["CpuRef"]).run(feeds)["y"][2], means, atol=5e-3)


@pytest.mark.parametrize("shape", [(3, 0, 8, 16), (3, "heads", 8, 16)])
def test_there_may_be_no_heads(shape):
    model = nw.compile(attending(lambda scores, padded: L.where(padded, -1e9, scores), shape))
    assert model.run(dict.fromkeys("qkv", normal(3, 0, 8, 16)) | {"padded": PADDED})["y"].shape == (3, 0, 8, 16)


@pytest.mark.parametrize("backends", [["CpuRef"], ["CpuAcc", "CpuRef"]])
def test_the_fill_also_replaces_scores_where_a_float_mask_is_minus_infinity(backends):
    # The second key is NaN, and hidden. With its score filled in, it weighs as much as the first.
    network, q = start(1, 1, 1, 1)
    k, v = (np.float32(each).reshape(1, 1, 2, 1) for each in ([1, np.nan], [2, 8]))
    network.add_output("y", L.attention(q, k, v, np.float32([0, -np.inf]), mask_fill=0.0))
    assert nw.compile(network, backends).run({"x": np.zeros((1, 1, 1, 1), np.float32)})["y"].item() == 5


@pytest.mark.parametrize("data_type", ["float32", "float16", "bfloat16"])
def test_verifying_does_not_blame_the_rule_for_the_rounding_of_large_scores(data_type):
    network = attending(lambda scores, padded: L.where(padded, -1e4, scores / 1.414), (3, 2, 8, 32), data_type)
    assert "Attention" in types(nw.optimize(network, verify=True))


def as_pytorch_exports(q, k, v, padded):
    """With the key transposed as a stack of matrices, and NaN weights replaced by zeros."""
    batch, heads, keys, size = k.info.shape
    k = L.reshape(L.transpose(L.reshape(k, (batch * heads, keys, size)), (0, 2, 1)), (batch, heads, size, keys))
    weights = L.softmax((q * 0.5) @ (k * 0.5) + L.where(padded, -math.inf, 0.0))
    return L.where(L.is_nan(weights), 0.0, weights) @ v


@pytest.mark.slow
@pytest.mark.parametrize("backends", [["CpuRef"], ["CpuAcc", "CpuRef"]])
def test_pytorchs_guard_zeroes_the_weights_of_any_query_that_has_a_nan(backends):
    network = nw.INetwork()
    slots = [network.add_input(name, nw.TensorInfo(("batch", 2, "length", 16))) for name in "qkv"]
    padded = network.add_input("padded", nw.TensorInfo(("batch", 1, 1, "length"), "bool"))
    network.add_output("y", as_pytorch_exports(*slots, padded))
    network = nw.optimize(network, verify=True)
    assert [layer.type_name for layer in network.layers if layer.computes] == ["Where", "Attention"]
    model = nw.compile(network, backends)
    for junk in ({}, {"k": np.nan}, {"k": np.inf}, {"q": np.inf}, {"v": np.inf}):
        feeds = feeds_with(**junk)
        with np.errstate(all="ignore"):
            scores = feeds["q"] @ feeds["k"].swapaxes(2, 3) * 0.25 + np.where(PADDED, -np.inf, 0)
            powers = np.exp(scores - scores.max(-1, keepdims=True))
            expected = np.nan_to_num(powers / powers.sum(-1, keepdims=True)) @ feeds["v"]
        np.testing.assert_allclose(model.run(feeds)["y"], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "guarded",
    [
        lambda weights, q: L.where(L.is_nan(weights), 1.0, weights),
        lambda weights, q: L.where(L.is_nan(weights), weights, 0.0),
        lambda weights, q: L.where(L.is_nan(q), 0.0, weights),
    ],
)
def test_another_where_after_the_softmax_stays(guarded):
    network, q = start(1, 2, 4, 4)
    network.add_output("y", guarded(L.softmax(L.batch_matmul(q, q, transpose_right=True)), q) @ q)
    assert "Attention" not in types(nw.optimize(network))


def six_heads(x):
    return L.reshape(x, ("batch", 6, "keys", 4))


def expanded(x):
    return six_heads(L.broadcast_to(L.expand_dims(x, 2), (1, 1, 3, 1, 1)))


@pytest.mark.parametrize(
    ("repeat_key", "repeat_value", "heads_left"),
    [
        (expanded, None, 2),
        (lambda x: six_heads(L.tile(L.expand_dims(x, 2), (1, 1, 3, 1, 1))), None, 2),
        (lambda x: six_heads(L.tile(x, (1, 1, 3, 1))), expanded, 2),
        (lambda x: six_heads(L.concat([x, x, x], 2)), None, 2),
        (lambda x: L.gather(x, [0, 0, 0, 1, 1, 1], 1), None, 2),
        (lambda x: L.broadcast_to(L.gather(x, [0], 1), (1, 6, 1, 1)), None, 1),
        (lambda x: L.tile(x, (1, 3, 1, 1)), None, 6),
        (lambda x: L.gather(x, [0, 0, 1, 1, 1, 1], 1), None, 6),
        (lambda x: six_heads(L.concat([x, -x, x], 2)), None, 6),
        (lambda x: six_heads(L.broadcast_to(L.expand_dims(x, 1), (1, 3, 1, 1, 1))), None, 6),
        (lambda x: six_heads(L.tile(x, (1, 1, 1, 3))), None, 6),
        (expanded, lambda x: L.tile(x, (1, 3, 1, 1)), 6),
        (expanded, lambda x: L.broadcast_to(L.gather(x, [0], 1), (1, 6, 1, 1)), 6),
    ],
)
def test_repeated_heads_are_shared_only_where_they_are_adjacent(repeat_key, repeat_value, heads_left):
    network, q = start("batch", 6, 3, 4)
    k, v = (network.add_input(name, nw.TensorInfo(("batch", 2, "keys", 4))) for name in "kv")
    network.add_output("y", L.attention(q, repeat_key(k), (repeat_value or repeat_key)(v)))
    optimized = nw.optimize(network, verify=True)
    (attention,) = (layer for layer in optimized.layers if layer.type_name == "Attention")
    assert attention.source(1).info.shape[1] == heads_left
    feeds = {"x": normal(2, 6, 3, 4), "k": normal(2, 2, 5, 4, seed=1), "v": normal(2, 2, 5, 4, seed=2)}
    np.testing.assert_allclose(run(optimized, **feeds), run(network, **feeds), atol=1e-5)


def test_repeated_heads_are_not_kept_for_their_shape():
    network, q = start("batch", 6, 3, 4)
    repeated = expanded(network.add_input("k", nw.TensorInfo(("batch", 2, "keys", 4))))
    network.add_output("y", L.attention(q, repeated, repeated))
    network.add_output("shape", L.shape_of(repeated))
    network = nw.optimize(network, verify=True)
    assert "BroadcastTo" not in types(network)
    assert run(network, x=normal(2, 6, 3, 4), k=normal(2, 2, 5, 4))[1].tolist() == [2, 6, 5, 4]


def test_the_mask_may_name_the_number_of_keys_in_another_way():
    network, q = start(1, 2, "new", 4)
    cached = L.concat([network.add_input("past", nw.TensorInfo((1, 2, "past", 4))), q], 2)
    padded = network.add_input("padded", nw.TensorInfo((1, 1, "new", "total"), "bool"))
    network.add_output("y", as_pytorch_exports(q, cached, cached, padded))
    optimized = nw.optimize(network)
    assert types(optimized).count("Attention") == 1
    feeds = {"x": normal(1, 2, 3, 4), "past": normal(1, 2, 5, 4), "padded": PADDED.swapaxes(0, 2)}
    np.testing.assert_allclose(run(optimized, **feeds), run(network, **feeds), atol=1e-5)
