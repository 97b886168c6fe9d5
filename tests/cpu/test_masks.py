"""CpuAcc's kernels for masks and indices, beside guard pages and against CpuRef, to the bit."""

import itertools

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu import CpuWorkloadFactory
from netwright.core import TensorHandle
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.strategies.execution.executor import Executor
from support.cpu import Recorder, check_sizes, guard_pages, network_of

WIDTHS = [{"lanes": 4}, {"lanes": 8, "threads": 3}, {"lanes": 16}]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
COMPARISONS = [L.equal, L.not_equal, L.less, L.less_equal, L.greater, L.greater_equal]
DIVISIONS = [L.divide, L.floor_divide, L.mod, L.fmod]


@pytest.fixture(autouse=True)
def threads_always_pay(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)


def edges(kind):
    """The values of a type at which operations go wrong: over 24, so that vectors and single elements both see some."""
    if kind == "bool":
        return np.arange(27) % 3 == 0
    if "float" in kind:
        sizes = [0, 1e-45, 0.5, 1, 2.5, 300.7, 70001, 2**31 - 128, 2**31, 5e9, 2**63, 1e19, 1e30, np.inf]
        return np.array([np.nan, *sizes, *np.negative(sizes, dtype=float), np.nan], kind)
    low, high = nw.DataType.of(kind).integer_range
    near = [0, 1, -1, 2, -2, 3, 7, -7, 8, 15, 16, 31, 32, 63, 64, 100, -100, 2**53 + 1, 2**62 + 2**38 + 1]
    ends = [low, low + 1, high, high - 1, high // 2, high // 2 + 1]
    return np.array([each % 2**64 for each in (*ends, *near, low, -1)], np.uint64).astype(kind)


def check_exactly(build, *inputs, **options):
    network, feeds = network_of(build, inputs)
    expected = nw.compile(network, ["CpuRef"], optimize=False).run(feeds)
    with guard_pages():
        results = network.execute_strategy(Recorder(**options)).run(feeds)
    for name, result in results.items():
        np.testing.assert_array_equal(result, expected[name], err_msg=name, strict=True)
        if result.dtype.kind == "f":
            assert (np.signbit(result) == np.signbit(expected[name]))[~np.isnan(result)].all(), name


def traced(build, **infos):
    network = nw.INetwork()
    network.add_output("y", build(*(network.add_input(name, info) for name, info in infos.items())))
    return network


def run(model, **feeds):
    return model.run(feeds)["y"]


def at_any_size(build, *infos, options=WIDTHS[1], **limits):
    infos = [nw.TensorInfo(shape, kind) for shape, kind in infos]
    return check_sizes(build, *infos, rtol=0, atol=0, count=4, options=options, **limits)


@pytest.mark.slow_except_every(6)
@pytest.mark.parametrize("kind", ["int32", "int64", "uint16", "uint64"])
def test_integer_arithmetic(kind):
    def build(a, b, divisor):
        pairs = [L.add, L.subtract, L.multiply, L.minimum, L.maximum, L.squared_difference]
        clips = L.relu(a + b), *(L.activation(b, "bounded_relu", *each) for each in [(-7.5, 40000), (3, 1e30)])
        return *(each(a, b) for each in pairs), *(each(a, divisor) for each in DIVISIONS), *clips

    x = edges(kind)
    check_exactly(build, x[:, None], x, x[x != 0])


@pytest.mark.slow_except_every(8)
@pytest.mark.parametrize("kind", ["int8", "int64", "uint32"])
def test_signs_and_bits(kind):
    def build(a, b):
        pairs = [L.bitwise_and, L.bitwise_or, L.bitwise_xor, L.shift_left, L.shift_right]
        return *(each(a, b) for each in pairs), -b, abs(b), L.sign(b), L.square(b), ~b

    check_exactly(build, edges(kind)[:, None], edges(kind))


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("kind", ["float32", "int64", "uint8", "bool", "float64"])
def test_comparisons(kind):
    def build(a, b):
        tests = [L.is_nan(b), L.is_inf(b)] if "float" in kind else []
        logic = [a & b, a | b, a ^ b, ~b] if kind == "bool" else []
        return *(each(a, b) for each in COMPARISONS), *tests, *logic

    check_exactly(build, edges(kind)[:, None], edges(kind))


@pytest.mark.slow_except_every(11)
@pytest.mark.parametrize("kind", ["int8", "float32", "float64", "bool", "int64", "uint16", "uint64"])
def test_casts(kind):
    def build(x, fitting):
        # What NumPy makes of a float that uint32 cannot hold depends on its place in the array.
        return *(L.cast(x, each) for each in targets if each != "uint32"), L.cast(fitting, "uint32")

    targets, x = ["float32", "float64", "bool", *INTEGERS], edges(kind)
    check_exactly(build, x, x[(x >= 0) & (x < 2**32)] if "float" in kind else x)


def test_any_byte_but_zero_is_true():
    def build(a, b):
        return a & b, ~a, L.equal(a, b), L.cast(a, "int32"), L.where(a, 1.0, 2.0)

    check_exactly(build, np.uint8([0, 2, 254, 1] * 5).view(bool), np.uint8([4, 1, 0, 1] * 5).view(bool))


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("kind", "options"), list(zip(["float32", "int64", "float16", "bool", "int8"], itertools.cycle(WIDTHS)))
)
def test_where_with_sizes_that_may_be_one(kind, options):
    infos = (("n", "a"), "bool"), (("m", "b"), kind), (("n", 1), kind)
    at_any_size(L.where, *infos, options=options, n=1, m=5, a=1, b=70)
    at_any_size(L.where, (("a",), "bool"), (("m", "a"), kind), (("b",), kind), options=options, m=5, a=70, b=1)


def test_rows_longer_than_a_task():
    x = np.arange(2 * 9001).reshape(2, 9001)
    check_exactly(lambda a, b: (a - b, a > 5000, L.trilu(a, 4100)), x, x[0, ::-1].copy(), threads=3)


@pytest.mark.slow
def test_a_causal_mask_stays_on_cpuacc():
    def build(scores, mask):
        length = L.gather(L.shape_of(scores), 1)
        positions = L.arange(0, length)
        allowed = (L.reshape(positions, (-1, 1)) >= positions % 7 - 1) & L.cast(mask, "bool")
        return L.where(allowed, scores, -np.inf), L.fill(L.shape_of(scores), L.reduce_sum(mask))

    at_any_size(build, (("n", "n"), "float32"), (("n",), "int64"), n=40)


@pytest.mark.parametrize("divide", DIVISIONS)
def test_a_divisor_of_zero_fails_only_its_own_run(divide):
    infos = {"a": nw.TensorInfo(("n", 1), "int32"), "b": nw.TensorInfo(("m",), "int32")}
    model = nw.compile(traced(lambda a, b: divide(a + 1, b, name="ratio") * 2, **infos), ["CpuAcc"])
    a, zero = np.int32([[5]]), np.int32([1, 0, 3])
    for left, right in (a, np.int32([6])), (a[:0], zero), (a, zero[:0]):
        with pytest.raises(nw.ExecutionError, match=r"ratio.*divided by zero"):
            run(model, a=a, b=zero)
        assert run(model, a=left, b=right).sum() == (2 if left.size * right.size and divide in DIVISIONS[:2] else 0)


@pytest.mark.parametrize(
    ("kind", "limits"), [("float32", (0.1, 30, 0.3)), ("int64", (2**60, 2**60 - 99, -2)), ("int8", (-120, 125, 3))]
)
def test_range(kind, limits):
    def build(x):
        return L.arange(*(x.network.add_constant(np.array(each, kind)) for each in limits)), x

    check_exactly(build, np.float32([1]))


@pytest.mark.slow
def test_ranges_whose_ends_and_steps_follow_from_sizes():
    def build(x):
        n, m = (L.gather(L.shape_of(x), axis) for axis in range(2))
        return (
            L.arange(m, n * 9),
            L.arange(n * 9, -7, -m),
            L.arange(0.5, L.cast(n, "float32"), 0.3),
            L.arange(0, 99, m - 3),
        )

    at_any_size(build, (("n", "m"), "float32"), n=30, m=5)


def test_a_fill_refuses_a_size_that_turns_out_negative():
    at_any_size(lambda x, value: L.fill(L.shape_of(x) - 2, value), (("n", "m"), "int8"), ((1,), "int16"), n=40, m=9)


def test_shapes_of_fixed_sizes():
    check_exactly(lambda x: (L.shape_of(x, "int32", start=1), L.size_of(x), L.rank_of(x)), np.zeros((2, 0, 5)))


def test_shapes_that_are_not_folded():
    network = traced(lambda x: L.shape_of(x) + L.size_of(x), x=nw.TensorInfo(("n", 3, "m")))
    model = network.execute_strategy(Executor(["CpuAcc"], folds_shapes=False))
    assert run(model, x=np.zeros((2, 3, 5), "f")).tolist() == [32, 33, 35]
    assert run(model, x=np.zeros((0, 3, 7), "f")).tolist() == [0, 3, 7]


@pytest.mark.parametrize("upper", [True, False])
def test_trilu(upper):
    infos = (("b", "n", "m"), "float32"), ((), "int32")
    at_any_size(lambda x, diagonal: L.trilu(x, diagonal, upper=upper), *infos, b=2, n=9, m=40)


def test_trilu_fills_with_the_zero_point():
    info = nw.TensorInfo((2, 2), "uint8", nw.Quantization(0.5, 9))
    model = nw.compile(traced(L.trilu, x=info), ["CpuAcc"])
    assert run(model, x=np.uint8([[1, 2], [3, 4]])).tolist() == [[1, 2], [9, 4]]


def inside(indices, x, axes):
    """Indices from minus the size of each of `axes` up to it."""
    sizes = L.cast(L.gather(L.shape_of(x), axes), indices.info.data_type)
    return indices % L.maximum(sizes * 2, 1) - sizes


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("build", "indices"),
    [
        (lambda x, i: L.gather_nd(x, inside(i, x, [0, 1])), (("k", 2), "int64")),
        (lambda x, i: L.gather_nd(x, inside(i, x, [1, 2]), batch_dims=1), (("a", "k", 2), "int32")),
        (lambda x, i: L.gather_nd(x, inside(i, x, [0, 1, 2])), ((3,), "int64")),
        (L.gather_nd, (("k", 0), "int64")),
        (lambda x, i: L.gather_elements(x, inside(i, x, [1]), 1), (("a", "k", 2), "int64")),
        (lambda x, i: L.gather_elements(x, inside(i, x, [2]), -1), (("a", "b", "k"), "int32")),
    ],
)
def test_gathers(build, indices):
    at_any_size(build, (("a", "b", "c"), "int16"), indices, a=3, b=4, c=20, k=9)


@pytest.mark.slow_except_every(6)
@pytest.mark.parametrize("function", ["update", "add", "subtract", "multiply", "maximum", "minimum"])
def test_scatters_apply_repeated_indices_in_turn(function):
    def build(x, i, rows, j):
        elements = L.scatter_elements(x, inside(j, x, [0]), rows, function=function)
        return L.scatter_nd(x, inside(i, x, [0]), rows, function=function), elements

    infos = (("a", "c"), "float32"), (("k", 1), "int64"), (("k", "c"), "float32"), (("k", "c"), "int32")
    at_any_size(build, *infos, a=3, c=20, k=9)


@pytest.mark.parametrize("scatters", [False, True])
@pytest.mark.parametrize(
    ("bad", "cause"), [((2, 0), "2 .* axis 0"), ((1, -4), "-4 .* axis 1"), ((-(2**63), 1), "axis 0")]
)
def test_a_coordinate_out_of_range_fails_only_its_own_run(scatters, bad, cause):
    def build(x, i):
        return L.scatter_nd(x, i, np.float32([7]), name="pick") if scatters else L.gather_nd(x, i, name="pick")

    network, x = traced(build, x=nw.TensorInfo(("n", 3)), i=nw.TensorInfo((1, 2), "int64")), np.eye(2, 3, dtype="f")
    with guard_pages():
        model = nw.compile(network, ["CpuAcc"])
        with pytest.raises(nw.ExecutionError, match=f"pick.*{cause}"):
            run(model, x=x, i=np.array([bad]))
        assert run(model, x=x, i=np.array([[-1, 1]])).tolist() == ([[1, 0, 0], [0, 7, 0]] if scatters else [1])


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("kind", ["int64", "float32", "uint8"])
def test_running_totals(kind):
    def build(x):
        given = x.network.add_constant(np.array(-1))
        sums = L.cumulative_sum(x, given), L.cumulative_sum(x, 1, exclusive=True, reverse=True)
        return *sums, L.cumulative_product(x, 1, exclusive=True)

    at_any_size(build, (("a", "b", "c"), kind), a=3, b=9, c=300)
    check_exactly(build, np.flip(edges(kind)[1:16]).reshape(1, 1, -1).copy())


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("kind", ["bool", "int64", "uint16"])
def test_reductions(kind):
    def build(x):
        operations = ["max", "min"] if kind == "bool" else ["max", "min", "sum", "product"]
        return tuple(L.reduce(x, each, axes) for each in operations for axes in (None, 1, (0, 2)))

    at_any_size(build, (("a", "b", "c"), kind), a=3, b=4, c=300)
    lone = np.eye(37).astype(kind)[None]
    check_exactly(build, ~lone if kind == "bool" else np.resize(edges(kind), (2, 3, 37)))
    check_exactly(lambda x: (L.reduce_max(x, 2), L.reduce_min(x, ())), lone)


@pytest.mark.parametrize(
    ("build", "info", "reason"),
    [
        (lambda x: x > x, nw.TensorInfo((2,), "int8", nw.Quantization(0.5, 1)), "quantized int8"),
        (L.relu, nw.TensorInfo((2,), "int16", nw.Quantization(0.5, 1)), "quantized int16"),
        (L.reduce_max, nw.TensorInfo((2,), "int16", nw.Quantization(0.5, 1)), "quantized int16"),
        (lambda x: L.cast(x, "float16"), nw.TensorInfo((2,), "float64"), "casts float64 to float16"),
        (lambda x: x**x, nw.TensorInfo((2,), "int32"), "int32 kernel for power"),
        (lambda x: L.activation(x, "bounded_relu", np.nan), nw.TensorInfo((2,), "int32"), "bound is NaN"),
        (L.reduce_mean, nw.TensorInfo((2,), "int32"), "int32 kernel for reduce_mean"),
    ],
)
def test_refusals(build, info, reason):
    network = traced(build, x=info)
    assert reason in str(nw.compile(network, ["CpuAcc", "CpuRef"], optimize=False).refusals)
    (layer,) = (each for each in network.layers if each.computes)
    handles = [TensorHandle(info) for _ in layer.connected_sources], [TensorHandle(layer.output.info)]
    with pytest.raises(nw.NetwrightError, match=reason):
        CpuWorkloadFactory().create_workload(create_queue_descriptor(layer.descriptor, *handles))
