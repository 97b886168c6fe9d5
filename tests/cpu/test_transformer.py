import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.runtime import jit
from support.cpu import WIDTHS, check, network_of, values

machines = st.fixed_dictionaries(
    {"lanes": st.sampled_from(list(WIDTHS)), "at_end": st.booleans(), "cache_bytes": st.sampled_from([2048, 2**19])}
)
sizes = st.sampled_from([1, 2, 3, 7, 16, 33, 70])
shapes = st.lists(st.sampled_from([1, 2, 3, 8, 37]), min_size=1, max_size=3)


def spoiled(array, value):
    if value is not None:
        array.flat[::41] = value
    return array


specials = st.sampled_from([None, None, np.nan, np.inf, -np.inf])


@pytest.mark.slow
@settings(max_examples=10)
@given(st.sampled_from([1, 2, 13, 193, 400]), sizes, sizes, machines)
def test_fully_connected_with_an_epilogue(rows, depth, columns, machine):
    def build(x, residual):
        return L.relu(L.fully_connected(x, values(columns, depth), values(columns))) + residual

    assert len(check(build, values(rows, depth), values(rows, columns, seed=1), **machine)) == 1


@pytest.mark.slow
@settings(max_examples=10)
@given(
    st.sampled_from([((), ()), ((2, 3), ()), ((), (3,)), ((2, 1), (3,)), ((2, 3), (2, 3)), ((3,), (1, 1))]),
    st.tuples(st.sampled_from([1, 5, 200]), st.just(0) | sizes, sizes),
    st.tuples(st.booleans(), st.booleans()),
    machines,
)
def test_batch_matmul(batches, shape, flips, machine):
    left = values(*batches[0], *shape[:2][:: -1 if flips[0] else 1])
    right = values(*batches[1], *shape[1:][:: -1 if flips[1] else 1], seed=1)
    check(lambda a, b: L.batch_matmul(a, b, transpose_left=flips[0], transpose_right=flips[1]), left, right, **machine)


@pytest.mark.parametrize(
    ("left", "right"), [((9,), (9,)), ((9,), (2, 9, 5)), ((2, 19, 17), (17,)), ((19, 9), (3, 9, 1))]
)
def test_batch_matmul_of_vectors(left, right):
    check(L.batch_matmul, values(*left), values(*right, seed=1))


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.tuples(st.sampled_from([1, 5, 17, 140]), sizes, st.sampled_from([1, 5, 16]), st.sampled_from([1, 7, 16])),
    st.sampled_from([1, 2, 4]),
    st.fixed_dictionaries(
        {"softcap": st.sampled_from([None, 2.0])}
        | dict.fromkeys(["causal", "zero_blind_queries", "zero_nan_weights"], st.booleans())
    ),
    st.none() | st.tuples(st.booleans(), st.lists(st.booleans(), min_size=4, max_size=4)),
    specials,
    machines,
)
def test_attention(counts, key_heads, options, masking, special, machine):
    queries, keys, size, value_size = counts
    key = spoiled(values(2, key_heads, keys, size, seed=1), special)
    inputs = [values(2, 4, queries, size), key, values(2, key_heads, keys, value_size, seed=2)]
    if masking:
        is_bool, spans = masking
        mask = values(*np.where(spans, (2, 4, queries, keys), 1).tolist(), seed=3)
        inputs.append(mask > 0 if is_bool else np.where(mask > 0, mask, -np.inf).astype(np.float32))
    assert check(lambda *x: L.attention(*x, **options), *inputs, **machine) == ["Attention"]


@pytest.mark.parametrize(("keys", "size"), [(0, 4), (3, 0)])
def test_attention_to_nothing(keys, size):
    check(L.attention, values(1, 2, 3, size), values(1, 2, keys, size), values(1, 2, keys, 5))


@pytest.mark.parametrize("order", [(0, 2, 1, 3), (1, 2, 0, 3), (2, 0, 1, 3)])
def test_attention_absorbs_the_splitting_and_merging_of_heads(order):
    def build(*inputs):
        stored = [(2, 3, 19, 8)[order.index(axis)] for axis in range(4)]
        heads = [L.transpose(L.reshape(x, stored), order) for x in inputs]
        return L.reshape(L.transpose(L.attention(*heads, scale=0.3), order), (38, 24))

    assert check(build, *(values(38, 24, seed=n) for n in range(3))) == ["StridedAttention"]


def test_split_heads_stay_for_their_other_readers():
    def build(x):
        heads = L.transpose(x, (0, 2, 1, 3))
        result = L.attention(heads, heads, heads)
        return heads, result, L.transpose(result, (0, 2, 1, 3))

    check(build, values(1, 5, 2, 4))


@pytest.mark.slow
@settings(max_examples=20)
@given(shapes, st.sampled_from([L.softmax, L.log_softmax]), st.sampled_from([1, -30]), specials, machines, st.data())
def test_softmax(shape, function, beta, special, machine, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check(lambda x: function(x, axis, beta=beta), spoiled(values(*shape), special), **machine)


@pytest.mark.slow
@settings(max_examples=20)
@given(shapes, st.sampled_from([L.layer_normalization, L.rms_normalization]), specials, machines, st.data())
def test_normalization(shape, function, special, machine, data):
    first = data.draw(st.integers(0, len(shape) - 1))
    axes = range(first, data.draw(st.integers(first + 1, len(shape))))
    line = [size if axis in axes else 1 for axis, size in enumerate(shape)][first:]
    scale, bias = (values(*line, seed=n) if data.draw(st.booleans()) else None for n in (1, 2))
    ran = check(lambda x: function(x, scale, bias, axes=tuple(axes)), spoiled(values(*shape), special), **machine)
    assert len(ran) == 1


@pytest.mark.parametrize(("axes", "scale"), [((0, 2), (4,)), ((2,), (3, 4)), ((1, 2), (4,))])
def test_other_normalizations_run_in_parts(axes, scale):
    check(lambda x: L.layer_normalization(x, values(*scale), axes=axes), values(2, 3, 4))


@pytest.mark.slow
@settings(max_examples=30)
@given(shapes, st.sampled_from(["sum", "mean", "max", "min"]), specials, machines, st.data())
def test_reduce(shape, operation, special, machine, data):
    axes = [axis for axis in range(len(shape)) if data.draw(st.booleans())]
    check(lambda x: L.reduce(x, operation, axes), spoiled(values(*shape), special), **machine)


@pytest.mark.parametrize("operation", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 3, 0)])
def test_reducing_nothing(operation, shape):
    check(lambda x: L.reduce(x, operation, (0, 2)), values(*shape))


def encoder(x):
    def project(seed):
        return L.transpose(L.reshape(L.fully_connected(x, values(32, 32, seed=seed)), (1, -1, 4, 8)), (0, 2, 1, 3))

    merged = L.reshape(L.transpose(L.attention(*map(project, range(3))), (0, 2, 1, 3)), (1, -1, 32))
    return L.layer_normalization(L.fully_connected(merged, values(32, 32)) + x, values(32))


def run_encoder(length, threads=1):
    network, feeds = network_of(encoder, [values(1, length, 32)])
    return nw.compile(network, backends=["CpuAcc"], threads=threads).run(feeds)["y0"]


def test_a_new_length_needs_no_new_code(monkeypatch):
    run_encoder(9)
    monkeypatch.delattr(jit, "source_of")
    assert run_encoder(50).shape == (1, 50, 32)


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)
    np.testing.assert_array_equal(run_encoder(210, threads=3), run_encoder(210))
