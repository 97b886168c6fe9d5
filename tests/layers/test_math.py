"""Elementwise layers, reductions, searches and scans: what inference knows, accuracy, and refusals."""

import math
import operator
from itertools import product

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.reference.math.unary import erf
from netwright.core import UNKNOWN, SymbolicDim, dims

N, M = dims.as_dim("n"), dims.as_dim("m")


def holding(*elements):
    return nw.TensorInfo((len(elements),), "int64", elements=elements)


def inferred(descriptor, *infos):
    (info,) = descriptor.output_infos(infos)
    return info


def run(build, *arrays, backends=("CpuRef",)):
    network = nw.INetwork()
    feeds = {f"x{index}": np.asarray(array) for index, array in enumerate(arrays)}
    result = build(*(network.add_input(name, nw.TensorInfo(x.shape, x.dtype)) for name, x in feeds.items()))
    network.add_output("y", result[0] if isinstance(result, tuple) else result)
    return nw.compile(network, backends=list(backends)).run(feeds)["y"]


def test_the_shape_before_an_expand_stays_known():
    shape = holding(N, -1, 4, UNKNOWN, N - 2)
    is_open = inferred(L.ComparisonDescriptor(operation="equal"), shape, holding(-1))
    assert is_open.elements == (False, True, False, UNKNOWN, UNKNOWN)
    assert inferred(L.WhereDescriptor(), is_open, holding(1), shape).elements == (N, 1, 4, UNKNOWN, UNKNOWN)


def test_logic_decides_what_one_side_settles():
    flags = nw.TensorInfo((3,), "bool", elements=(True, False, UNKNOWN))
    open_flag = nw.TensorInfo((1,), "bool")
    assert inferred(L.LogicalBinaryDescriptor(operation="and"), flags, open_flag).elements == (UNKNOWN, False, UNKNOWN)
    assert inferred(L.LogicalBinaryDescriptor(operation="or"), flags, open_flag).elements == (True, UNKNOWN, UNKNOWN)
    assert inferred(L.ElementwiseUnaryDescriptor(operation="logical_not"), flags).elements == (False, True, UNKNOWN)
    assert inferred(L.WhereDescriptor(), open_flag, holding(N, 2), holding(N, 3)).elements == (N, UNKNOWN)
    assert inferred(L.ReduceDescriptor(operation="max"), holding(N, N + 2, -1)).elements == (N + 2,)


@pytest.mark.parametrize(
    ("descriptor", "definition"),
    [
        (L.ComparisonDescriptor(operation="equal"), operator.eq),
        (L.ComparisonDescriptor(operation="not_equal"), operator.ne),
        (L.ComparisonDescriptor(operation="less"), operator.lt),
        (L.ComparisonDescriptor(operation="less_equal"), operator.le),
        (L.ComparisonDescriptor(operation="greater"), operator.gt),
        (L.ComparisonDescriptor(operation="greater_equal"), operator.ge),
        (L.ElementwiseBinaryDescriptor(operation="mod"), lambda a, b: a % b if b else None),
        (L.ElementwiseBinaryDescriptor(operation="fmod"), lambda a, b: math.fmod(a, b) if b else None),
        (L.ElementwiseBinaryDescriptor(operation="divide"), lambda a, b: int(a / b) if b else None),
    ],
)
def test_what_inference_claims_holds_for_every_size(descriptor, definition):
    values, decided = [-3, -1, 0, 2, N, N + 1, N - 1, -N, 2 * N, M, N * M], 0
    for a, b in product(values, repeat=2):
        (claim,) = inferred(descriptor, holding(a), holding(b)).elements or (UNKNOWN,)
        if claim is UNKNOWN:
            continue
        decided += isinstance(a, SymbolicDim)
        for n, m in product(range(4), repeat=2):
            sizes = {"n": n, "m": m}
            expected = definition(dims.substitute(a, sizes), dims.substitute(b, sizes))
            assert expected is None or dims.substitute(claim, sizes) == expected, (a, b, sizes)
    assert decided


def test_top_k_keeps_a_symbolic_k():
    values, indices = L.TopKDescriptor().output_infos([nw.TensorInfo(("n", "m")), holding(dims.minimum(M, 5))])
    assert values.shape == indices.shape == (N, dims.minimum(M, 5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_good_to_two_units_in_the_last_place(dtype):
    x = np.concatenate([np.random.default_rng(0).uniform(-7, 7, 40_000), np.geomspace(1e-30, 1, 20_000)]).astype(dtype)
    expected = np.array([math.erf(value) for value in x.tolist()])
    assert np.all(np.abs(erf(x) - expected) <= 2 * np.spacing(np.abs(expected).astype(dtype)))


def test_slots_stay_usable_as_keys():
    network = nw.INetwork()
    a, b = (network.add_input(name, nw.TensorInfo((2,))) for name in "ab")
    assert (a == b) is False
    assert {a: 1, b: 2}[b] == 2


def test_the_matrix_product_operator():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_allclose(run(lambda slot: x.T @ (slot @ x.T), x), x.T @ x @ x.T)


X, IDS = np.ones((2, 3), np.float32), np.array([1, 0])


@pytest.mark.parametrize(
    ("build", "arrays", "message"),
    [
        (L.less, [X, IDS], "different types"),
        (L.logical_and, [X, X], "must hold booleans"),
        (L.bitwise_or, [X, X], "plain integers"),
        (L.where, [X, X, X], "must hold booleans"),
        (L.sin, [IDS], "floating-point"),
        (L.reduce_any, [X], "must hold booleans"),
        (L.mod, [IDS, IDS], "divided by zero"),
        (L.fmod, [IDS, IDS], "divided by zero"),
        (L.argmax, [X[:, :0]], "is empty"),
        (lambda x: L.argmax(x, index_type="int8"), [np.ones(200)], "wider index_type"),
        (lambda x: L.top_k(x, 4), [X], "lower k"),
        (L.top_k, [X, 4], "lower k"),
        (L.top_k, [X, -1], "0 or more"),
        (L.cumulative_sum, [X, 2], "axis 2 does not exist"),
        (L.compress, [IDS, [True, False, True]], "beyond"),
        (lambda x, ids: L.segment_reduce(x, ids, count=1), [X, IDS], "raise it"),
        (lambda x, ids: L.segment_reduce(x, ids, operation="mean"), [X, IDS], "mean"),
    ],
)
def test_bad_input_is_refused(build, arrays, message):
    with pytest.raises(nw.NetwrightError, match=message):
        run(build, *arrays)


@pytest.mark.parametrize("build", [L.atanh, lambda x: L.atan2(x, x), L.reduce_log_sum_exp])
def test_cpu_acc_leaves_what_it_has_no_formula_for(build):
    network = nw.INetwork()
    network.add_output("y", result := build(network.add_input("x", nw.TensorInfo(X.shape))))
    assert nw.compile(network, ["CpuAcc", "CpuRef"]).placement[result.layer.name] == "CpuRef"
    np.testing.assert_array_equal(run(build, X / 2, backends=["CpuAcc", "CpuRef"]), run(build, X / 2))


@pytest.mark.parametrize("data_type", ["float16", "bfloat16"])
def test_uniform_values_stay_below_one_in_a_narrow_type(data_type):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((100_000,)))
    network.add_output("y", L.cast(L.random_like(x, "uniform", data_type=data_type, seed=0), "float32"))
    values = nw.compile(network, ["CpuRef"]).run({"x": np.zeros(100_000, np.float32)})["y"]
    assert values.min() >= 0
    assert 0.99 < values.max() < 1


@pytest.mark.parametrize("data_type", ["int8", "int32", "int64", "uint8", "bool"])
def test_the_division_operator_gives_floats_for_integers(data_type):
    network, values = nw.INetwork(), np.array([1, 7, 100]).astype(data_type)
    x = network.add_input("x", nw.TensorInfo((3,), data_type))
    for index, result in enumerate((x / 2, 3 / x, x / x, x / np.array([4, 4, 8]), x / 0.5)):
        network.add_output(f"y{index}", result)
    expected = values / 2, 3 / values, values / values, values / np.array([4, 4, 8]), values / 0.5
    for got, want in zip(nw.compile(network, ["CpuRef"]).run({"x": values}).values(), expected, strict=True):
        np.testing.assert_allclose(got, want.astype(np.float32), rtol=1e-6, strict=True)


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
@pytest.mark.parametrize("function", ["gelu", "gelu_tanh", "hard_swish"])
def test_a_gate_passes_the_largest_floats(function, backend):
    network = nw.INetwork()
    network.add_output("y", L.activation(network.add_input("x", nw.TensorInfo((2,))), function))
    y = nw.compile(network, [backend]).run({"x": np.float32([3e38, -3e38])})["y"]
    np.testing.assert_allclose(y, [3e38, 0], rtol=1e-6, atol=1)
