"""Variables on CpuAcc: they are updated where they lie, may be set, and outlast a run that fails."""

import itertools
import pickle
from unittest import mock

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.runtime import jit
from netwright.core.runtime.state import State
from support.cpu import Recorder, guard_pages, values
from support.networks import start

BACKENDS = pytest.mark.parametrize("backends", [["CpuAcc", "CpuRef"], ["CpuRef"]], ids=lambda each: each[0])
TABLE = np.arange(3, dtype=np.float32)


def with_failing_end(network, after):
    """The input `index` makes a run fail after its variables have been computed."""
    index = network.add_input("index", nw.TensorInfo((), "int64"), default=np.int64(0))
    network.add_output("y", after + L.gather(L.reduce_sum(after) * 0 + TABLE, index))
    return network


def cached_attention(window=None):
    network, x = start("batch", 2, "new", 8)
    empty = L.strided_slice(x, (0,), (0,), axes=2)
    past = L.read_state(empty, "keys", growing={2: "past"})
    keys = L.concat([past, x * 2], -2)
    L.write_state(past, keys if window is None else L.strided_slice(keys, (-window,), (2**31 - 1,), axes=2))
    network.add_output("mean", L.reduce_sum(keys, 2))  # a reader that needs it dense
    return with_failing_end(network, L.attention(x, keys, keys))


def attended(x, keys):
    weights = np.exp(x @ keys.swapaxes(2, 3) / np.sqrt(8))
    return weights / weights.sum(-1, keepdims=True) @ keys


def step(model, keys, new, seed=0):
    """Run once, check the results, and return the keys that the run saw."""
    x = values(len(keys), 2, new, 8, seed=seed) / 2
    results, keys = model.run({"x": x}), np.concatenate([keys, 2 * x], 2)
    np.testing.assert_allclose(results["y"], attended(x, keys), atol=1e-5)
    np.testing.assert_allclose(results["mean"], keys.sum(2), atol=1e-4)
    return keys


def no_keys(batch=2):
    return np.zeros((batch, 2, 0, 8), np.float32)


@pytest.mark.parametrize("window", [None, 6])
def test_a_cache_grows_beside_guard_pages_and_compiles_nothing_more(window):
    keys, counts = no_keys(), set()
    with guard_pages(), mock.patch.object(jit, "_cached", wraps=jit._cached) as asked_for:
        model = cached_attention(window).execute_strategy(Recorder())
        for seed, new in enumerate((5, 1, 1, 0, 17, 1, 2, 1)):
            keys = step(model, keys, new, seed)[:, :, -(window or 99) :]
            np.testing.assert_array_equal(model.state["keys"], keys, strict=True)
            counts.add(asked_for.call_count)
    assert len(counts) == 1 and not model.refusals


def test_appending_leaves_the_old_keys_where_they_lie():
    model, keys, places = nw.compile(cached_attention()), no_keys(), []
    with mock.patch.object(State, "keep", autospec=True, side_effect=State.keep) as keep:
        for seed, new in enumerate((40, *[1] * 40)):
            keys = step(model, keys, new, seed)
            places.append(keep.call_args.args[2].ctypes.data)
    assert sum(a != b for a, b in itertools.pairwise(places)) <= 4


def test_a_fixed_variable_takes_turns_in_two_buffers():
    network, x = start(1000)
    total = L.read_state(network.add_constant(np.ones(1000, np.float32)), "total")
    L.write_state(total, total + x)
    network.add_output("y", L.reduce_max(total))
    model = nw.compile(network, ["CpuAcc"])
    with mock.patch.object(State, "keep", autospec=True, side_effect=State.keep) as keep:
        assert [model.run({"x": np.full(1000, 2.0)})["y"] for _ in range(6)] == [1, 3, 5, 7, 9, 11]
    assert len({call.args[2].ctypes.data for call in keep.call_args_list}) == 2


@BACKENDS
def test_variables_may_swap_stay_or_take_a_constant_or_an_input(backends):
    network, x = start(2)
    a, b, c, d, e = (L.read_state(network.add_constant(np.full(2, n, np.float32)), "abcde"[n]) for n in range(5))
    for state, value in ((a, b), (b, a), (c, c), (d, np.float32([7, 7])), (e, x)):
        L.write_state(state, value)
    network.add_output("y", L.stack([a, b, c, d, e]))
    model = nw.compile(network, backends)
    runs = [model.run({"x": [n, n]})["y"][:, 0].tolist() for n in (10, 20, 30)]
    assert runs == [[0, 1, 2, 3, 4], [1, 0, 2, 7, 10], [0, 1, 2, 7, 20]]


@BACKENDS
@pytest.mark.parametrize("window", [None, 6])
def test_a_failed_run_leaves_a_cache_as_it_was(backends, window):
    model, keys = nw.compile(cached_attention(window), backends), no_keys()
    for seed, new in enumerate((3, 1, 1, 50, 1)):
        for _ in range(2):
            with pytest.raises(nw.ExecutionError, match="index 9"):
                model.run({"x": values(2, 2, 4 * new, 8), "index": 9})
        keys = step(model, keys, new, seed)[:, :, -(window or 99) :]


@BACKENDS
def test_state_can_be_set_rewound_reset_and_pickled(backends):
    model = nw.compile(cached_attention(), backends)
    keys = step(model, no_keys(), 5)
    saved = model.state
    step(model, keys, 3, seed=1)
    model.set_state(saved)
    step(model, keys, 2, seed=2)
    given = values(3, 2, 9, 8).astype(np.float64)
    model.set_state({"keys": given})
    keys, given[...] = given.astype(np.float32), 0
    keys = step(model, keys, 1)
    model.release_memory()
    keys = step(model, keys, 2)
    step(pickle.loads(pickle.dumps(model)), keys, 1)
    model.reset_state()
    step(model, no_keys(1), 4)


@BACKENDS
def test_a_cache_for_another_batch_is_refused(backends):
    model = nw.compile(cached_attention(), backends)
    keys = step(model, no_keys(), 5)
    with pytest.raises(nw.ExecutionError, match=r"'keys' holds float32\[2, 2, 5, 8\].*reset_state"):
        model.run({"x": values(1, 2, 1, 8)})
    step(model, keys, 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"key": no_keys()}, "variable.*'key'.*'keys'"),
        (
            {"keys": np.zeros((1, 3, 4, 8), np.float32)},
            r"'keys' must be float32\[batch, 2, \?, 8\], not \[1, 3, 4, 8\]",
        ),
        ({"keys": no_keys().astype(np.int32)}, "the variable 'keys' must be.*int32"),
        ([no_keys()], "a dict of arrays"),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(given, message):
    model = nw.compile(cached_attention())
    keys = step(model, no_keys(), 2)
    with pytest.raises(nw.NetwrightError, match=message):
        model.set_state(given)
    step(model, keys, 1)


def test_profiling_leaves_a_cache_as_long_as_one_run_would():
    model = nw.compile(cached_attention())
    step(model, no_keys(), 5)
    nw.profile(model, {"x": values(2, 2, 1, 8)}, runs=3)
    assert model.state["keys"].shape == (2, 2, 6, 8)
