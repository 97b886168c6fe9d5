"""One compiled attention kernel serves every count of heads, queries and keys, and every stride."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.kernels.attention import Attention, MaskKind
from netwright.backends.cpu.runtime.launch import Launch
from netwright.backends.cpu.runtime.program import Program
from netwright.core.runtime.views import broadcast_strides, dense_strides
from support.cpu import Recorder, guard_pages, guarded, network_of

SEQUENCE_FIRST = 2, 0, 1, 3


def stored(array, order, at_end):
    """A guarded copy with its axes in `order`, and a view of that with the axes as they were."""
    memory = guarded(array.transpose(order).shape, array.dtype, at_end)
    memory[...] = array.transpose(order)
    return memory, memory.transpose(np.argsort(order))


def attend(descriptor, inputs, lanes, threads, at_end):
    query, key, value, *mask = inputs
    (batch, heads, queries, size), (_, key_heads, keys, value_size) = query.shape, value.shape
    result = np.full((batch, heads, queries, value_size), 7, np.float32)
    buffers, views = zip(*(stored(each, SEQUENCE_FIRST, at_end) for each in (result, query, key, value)), strict=True)
    strides = [tuple(stride // 4 for stride in view.strides) for view in views]
    for each in mask:
        buffers += (stored(each, range(4), at_end)[0],)
        strides.append(broadcast_strides(each.shape, dense_strides(each.shape), each.shape))
    kind = MaskKind(is_bool=mask[0].dtype == bool, is_per_query=True) if mask else None
    counts = batch, heads, heads // key_heads, queries, keys
    spec = Attention(counts, tuple(strides), size, value_size, descriptor, kind, is_one_query=None)
    with guard_pages(at_end):
        Program([Launch(spec, buffers, Recorder(lanes=lanes).target, condition=result.size)], threads).execute()
    return views[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lanes", "sizes", "mask_type", "options"),
    [
        (16, (64, 40), np.float32, {"mask_fill": None, "zero_blind_queries": False, "zero_nan_weights": True}),
        (8, (19, 70), bool, {"causal": True, "align_to_end": True}),
        (4, (3, 9), bool, {"causal": True, "softcap": 2.0, "mask_fill": -3.0}),
        (4, (8, 4), None, {"causal": True, "align_to_end": True, "zero_blind_queries": False}),
    ],
)
def test_any_counts_give_cpurefs_results_on_any_number_of_threads(lanes, sizes, mask_type, options, monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)
    rng, descriptor = np.random.default_rng(lanes), L.AttentionDescriptor(**options)
    for _ in range(50):
        batch, key_heads, group = rng.integers(1, 3), rng.integers(1, 3), rng.choice([1, 2, 3, 5, 8])
        queries, keys = rng.choice([0, 1, 1, 1, 1, 2, 5, 9, 16, 17, 33, 70]), rng.choice([0, 1, 3, 8, 16, 17, 45])
        whole = batch, key_heads * group, queries, keys
        shapes = (*whole[:3], sizes[0]), *((batch, key_heads, keys, size) for size in sizes)
        inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
        inputs[rng.integers(3)].flat[5::997] = rng.choice([0, 0, np.nan, np.inf, -np.inf])
        if mask_type:
            mask = rng.standard_normal(np.where(rng.random(4) < 0.7, whole, 1), np.float32)
            inputs.append(mask > 0 if mask_type is bool else np.where(mask > 0, mask, np.float32(-np.inf)))
        network, feeds = network_of(lambda *slots: L.apply(descriptor, *slots), inputs)
        expected = nw.compile(network, ["CpuRef"], optimize=False).run(feeds)["y0"]
        alone = attend(descriptor, inputs, lanes, threads=1, at_end=True)
        np.testing.assert_allclose(alone, expected, rtol=1e-4, atol=1e-4)
        np.testing.assert_array_equal(attend(descriptor, inputs, lanes, threads=2, at_end=False), alone)
