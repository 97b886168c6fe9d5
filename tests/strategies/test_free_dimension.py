"""A freed batch gives the rows of single runs, or the edit is refused and changes nothing."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, run, start


def network_of(build, shape=(1, 4), data_type="float32"):
    network, x = start(*shape, data_type=data_type)
    network.add_output("y", build(x))
    return network


def assert_rows_of_single_runs(network, axis=0, x=None, **shared):
    """Frees the batch. The output has it on `axis`."""
    old, *rest = (3 if size == "length" else size for size in network.input_infos["x"].shape)
    x = normal(4 * old, *rest) if x is None else x
    singles = [run(network, x=rows, **shared)[0] for rows in np.split(x, len(x) // old)]
    nw.free_dimension(network, "batch", inputs=["x"])
    np.testing.assert_allclose(run(network, x=x, **shared)[0], np.concatenate(singles, axis), 1e-5, 1e-5, strict=True)


def assert_refused(network, cause="", **options):
    before = str(network), network.layers
    with pytest.raises(nw.ValidationError, match=f"'wrong'.*cannot follow 'n'.*{cause}"):
        nw.free_dimension(network, "n", **options)
    assert (str(network), network.layers) == before


def constant(x, value):
    return x.network.add_constant(np.asarray(value))


def largest(x):
    return L.expand_dims(L.argmax(x, -1), -1)


def row_numbers(x):
    return L.expand_dims(L.arange(0, L.gather(L.shape_of(x), 0), 1), 1)


def shuffle(x):
    """ShuffleNet's, which keeps the second half."""
    batch = x.info.shape[0]
    halves = L.transpose(L.reshape(x, (batch * 2, 2, 3)), (1, 0, 2))
    return L.gather(L.reshape(halves, (2, -1, 2, 3)), 1)


def multi_head(x):
    """PyTorch's MultiheadAttention, with [time, batch * heads, depth] and then [time * batch, features]."""
    batch, time, features = x.info.shape
    heads = L.transpose(L.reshape(L.transpose(x, (1, 0, 2)), (time, batch * 2, features // 2)), (1, 0, 2))
    scores = heads @ L.transpose(heads, (0, 2, 1)) + (normal(2, time, time) if batch == 1 else 0)
    merged = L.reshape(L.transpose(L.softmax(scores) @ heads, (1, 0, 2)), (time * batch, features))
    projected = L.fully_connected(merged, normal(features, features))
    return L.transpose(L.reshape(projected, (time, batch, features)), (1, 0, 2))


def lstm(x, state=None, **options):
    return L.lstm(x, normal(8, x.info.shape[-1]), normal(8, 2), hidden=state, cell=state, **options)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.reshape(x, (1, 2, 2)),
        lambda x: L.reshape(x, (1, -1, 2)),
        lambda x: L.reshape(x, constant(x, [1, 2, 2])),
        lambda x: L.reshape(x, L.concat([constant(x, [1]), L.shape_of(x, start=1)], 0)),
        lambda x: L.reshape(L.softmax(L.reshape(x, (2, 2))), (1, 4)),
        lambda x: L.transpose(L.reshape(L.relu(L.reshape(L.transpose(x, (1, 0)), (4,))), (4, 1)), (1, 0)),
        L.flatten,
        lambda x: L.concat([np.ones((1, 2), np.float32), x], 1),
        lambda x: L.strided_slice(x, (0, 1), (1, 3)),
        lambda x: L.gather_nd(x, L.concat([constant(x, [[0]]), largest(x)], 1)),
        lambda x: L.gather_nd(x, [[[0, 3], [0, 1]]]),
        lambda x: L.gather_nd(x, L.concat([row_numbers(x), largest(x)], 1)),
        lambda x: L.gather(L.reshape(x, (1, 4)), largest(x), 1, batch_dims=1),
        lambda x: L.gather_elements(x, [[2, 0]], 1),
        lambda x: x + L.cast(L.gather(L.shape_of(x), 1), "float32"),
        lambda x: L.fully_connected(x - L.reduce_mean(x, 1, keep_dims=True), np.full((3, 4), 0.3)),  # all rounding
    ],
)
def test_a_freed_batch_gives_the_rows_of_single_runs(build):
    assert_rows_of_single_runs(network_of(build))


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize(
    "build",
    [
        shuffle,
        multi_head,
        lambda x: L.batch_to_space_nd(L.softmax(L.space_to_batch_nd(L.expand_dims(x, 3), (3, 2)), 2), (3, 2)),
        lambda x: lstm(x, np.zeros((x.info.shape[0], 2), np.float32))[1],
        lambda x: L.gru(x, normal(6, 4), normal(6, 2), hidden=np.tile(normal(1, 2), (x.info.shape[0], 1)))[0],
        lambda x: lstm(x, sequence_lengths=[2] * x.info.shape[0])[0],
    ],
)
def test_a_batch_goes_through_shuffles_heads_and_initial_states(build, old):
    assert_rows_of_single_runs(network_of(build, (old, 3, 4)))


def test_a_batch_may_end_on_another_axis():
    def build(x):
        return lstm(L.transpose(x, (1, 0, 2)), np.zeros((1, 2), np.float32), time_major=True)[0]

    assert_rows_of_single_runs(network_of(build, (1, "length", 4)), axis=1)


def test_rounding_that_a_layer_amplifies_is_no_fault():
    network = network_of(lambda x: L.rnn(x, normal(64, 4), normal(64, 64))[1], (1, 200, 4))
    nw.free_dimension(network, "batch")
    assert network.output_infos["y"].shape == ("batch", 64)


@pytest.mark.slow
@pytest.mark.parametrize("flag", [False, True])
def test_a_batch_is_freed_in_branches(flag):
    network, x = start(1, 3, 4)
    condition = network.add_input("flag", nw.TensorInfo((), "bool"))
    network.add_output("y", L.if_else(condition, multi_head, L.relu, [x])[0])
    assert_rows_of_single_runs(network, flag=flag)


def across_rows(x):
    """Has the right shape for any batch, and no `axis` that gives it away."""
    return L.average_pooling2d(L.expand_dims(x, (0, 3)), (2, 1), strides=1, padding="same", name="wrong")


def reversed_rows(x):
    return L.strided_slice(x, [-1], [-(2**31)], [-1], name="wrong")


def reversed_in_a_loop(x):
    body = nw.INetwork()
    body.add_input("iteration", nw.TensorInfo((), "int64"))
    body.add_output("go_on", body.add_constant(True))
    body.add_output("next", reversed_rows(body.add_input("rows", nw.TensorInfo(("rows", 4)))))
    return L.loop(body, [x], trip_count=1, name="wrong")[0]


def first_row(x):
    """`x[0, argmax]`, with the index in the batch computed so that no layer has it as a constant."""
    indices = L.concat([largest(x), largest(x) * 0], 1)
    return L.gather_nd(L.transpose(x, (1, 0)), indices, name="wrong")


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.squeeze(x, 0, name="wrong"),
        lambda x: L.softmax(x, axis=0, name="wrong"),
        lambda x: L.relu(L.reshape(L.transpose(x, (1, 0)), (2, 2), name="wrong")),
        lambda x: L.flatten(L.transpose(x, (1, 0)), 0, name="wrong"),
        lambda x: L.add(x, np.ones((2, 4)), name="wrong"),
        across_rows,
        reversed_rows,
        first_row,
        lambda x: L.trilu(x, name="wrong"),
        lambda x: L.divide(x, L.cast(L.size_of(x), "float32"), name="wrong"),
        lambda x: largest(x) + L.size_of(x, name="wrong"),
        lambda x: x + 2 * L.random_like(constant(x, normal(1, 4)), name="wrong"),
        # Sample data does not get through these, and the outputs tell nothing.
        lambda x: reversed_rows(L.relu(x - 100)),
        lambda x: reversed_rows(L.log(-L.absolute(x))),
        lambda x: reversed_rows(x) > 100,
        lambda x: reversed_rows(x + L.random_like(x)),
        lambda x: reversed_rows(x + L.stand_in([constant(x, 1)], "acme.Table", [nw.TensorInfo((4,))])[0]),
        reversed_in_a_loop,
        lambda x: L.convolution2d(L.expand_dims(x, (0, 3)), normal(1, 3, 1, 1) * 1e-7, padding="same", name="wrong"),
    ],
)
def test_a_batch_whose_rows_would_differ_is_refused(build):
    assert_refused(network_of(build))


@pytest.mark.parametrize("branches", [(reversed_rows, L.relu), (L.relu, reversed_rows)])
def test_both_branches_are_checked(branches):
    network, x = start(1, 4)
    condition = network.add_input("flag", nw.TensorInfo((), "bool"))
    network.add_output("y", L.if_else(condition, *branches, [x], name="wrong")[0])
    assert_refused(network, "separate runs")


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.add(x, np.ones((2, 4)), name="wrong"),
        lambda x: L.gather_elements(x, [[1], [1]], 1, name="wrong"),
        lambda x: lstm(x, normal(2, 2), name="wrong")[0],
    ],
)
def test_a_larger_batch_is_checked_too(build):
    assert_refused(network_of(build, (2, 4)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5)])
@pytest.mark.parametrize("entries", [1, 7])
def test_inputs_may_be_indices(shape, entries):
    table = normal(entries, 3)
    x = np.random.default_rng(0).integers(0, entries, (4, shape[1]))
    assert_rows_of_single_runs(network_of(lambda x: L.gather(table, x), shape, "int64"), x=x)
    assert_refused(network_of(lambda x: L.gather(table, reversed_rows(x)), shape, "int64"))


def test_each_row_gets_its_own_state():
    network, x = start(1, 3, 4)
    hidden, total = (L.read_state(network.add_constant(np.zeros((1, 2), np.float32)), name) for name in ("h", "total"))
    runs = L.read_state(network.add_constant(0.0), "runs")
    last = lstm(x, hidden)[1]
    L.write_state(hidden, last)
    L.write_state(total, L.reshape(total, (1, 2)) + hidden)
    L.write_state(runs, runs + 1)
    network.add_output("y", last + total + runs)

    def three_steps(rows):
        model = nw.compile(network, ["CpuRef"])
        return np.stack([model.run({"x": step})["y"] for step in rows])

    steps = normal(3, 2, 3, 4)
    singles = [three_steps(steps[:, [row]]) for row in range(2)]
    nw.free_dimension(network, "batch")
    np.testing.assert_allclose(three_steps(steps), np.concatenate(singles, 1), 1e-5, 1e-6)


def test_each_row_gets_its_own_noise():
    network = network_of(lambda x: x + L.random_like(x))
    nw.free_dimension(network, "batch")
    assert len(np.unique(run(network, x=np.zeros((3, 4)))[0])) == 12


def test_a_loop_that_never_ends_on_sample_data_does_not_hang_the_check():
    network, x = start(1, 4)
    limit = network.add_input("limit", nw.TensorInfo(()))
    count = L.while_loop(lambda n: n < 100, lambda n: n * 0, [limit])[0]
    network.add_output("y", x + count)
    nw.free_dimension(network, "batch")


@pytest.mark.parametrize("axis", [0, 1])
def test_a_stand_in_must_declare_what_becomes_of_the_dimension(axis):
    def network_with(shape):
        return network_of(lambda x: L.stand_in([x], "acme.Foo", [nw.TensorInfo(shape)], name="wrong")[0] * 2)

    assert_refused(network_with((1, 4)), "`outputs`", axis=axis)
    shape = (1, "n") if axis else ("n", 4)
    nw.free_dimension(network := network_with(shape), "n", axis)
    assert network.input_infos["x"].shape == shape


@pytest.mark.parametrize(("shape", "axis"), [((3, 1, 4), 0), ((1, 3, 4), 1), ((1, 1, 4), 1)])
def test_the_items_of_a_length_may_depend_on_each_other(shape, axis):
    network = network_of(lambda x: L.softmax(L.reshape(x, (*shape[:2], 2, 2)), axis), shape)
    nw.free_dimension(network, "length", axis)
    x = normal(*shape[:axis], 5, *shape[axis + 1 :])
    wanted = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
    np.testing.assert_allclose(run(network, x=x)[0], wanted.reshape(*x.shape[:2], 2, 2), 1e-5)


def test_a_length_of_one_is_not_taken_for_the_batch():
    assert_refused(network_of(lambda x: L.reshape(x, (1, 4), name="wrong"), (1, 1, 4)), "certainly", axis=1)
    network = network_of(lambda x: L.reshape(x, (1, -1)), (1, 1, 4))
    nw.free_dimension(network, "length", 1)
    assert run(network, x=normal(1, 3, 4))[0].shape == (1, 12)


def test_no_axis_repeats_a_constant_index_into_itself():
    def build(x):
        return L.gather_nd(x, L.concat([constant(x, [[[0, 0]]]), largest(x)], 2), name="wrong")

    assert_refused(network_of(build, (1, 1, 4)), "read the first", axis=1)


def test_the_old_size_must_give_the_old_results(monkeypatch):
    def follow_badly(self, layer, descriptor):
        layer.descriptor = descriptor.with_changes(begin=(1,), end=(3,))

    monkeypatch.setattr("netwright.strategies.editing.dynamic_axis.propagation.Propagator._follow_slice", follow_badly)
    assert_refused(network_of(lambda x: L.strided_slice(x, [0], [2], axes=[1], name="wrong")), "that size", axis=1)


def test_an_input_with_a_default_is_freed_only_if_it_is_named():
    network, x = start(1, 4)
    network.add_output("y", x * network.add_input("gain", nw.TensorInfo((1, 4)), default=normal(1, 4)))
    named = network.copy()
    nw.free_dimension(network, "batch")
    assert [info.shape for info in network.input_infos.values()] == [("batch", 4), (1, 4)]
    nw.free_dimension(named, "batch", inputs=["x", "gain"])
    assert [info.shape for info in named.input_infos.values()] == [("batch", 4)] * 2


def test_freeing_refuses_what_is_no_network_or_no_axis():
    with pytest.raises(nw.NetwrightError, match="takes the network first"):
        nw.free_dimension("model.nw", "batch", inputs=["x"])
    with pytest.raises(nw.NetwrightError, match="an axis is an integer"):
        nw.free_dimension(network_of(L.relu), "batch", "x")
