import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.runtime import launch
from support.cpu import WIDTHS, check, network_of, values

SPECIAL = np.array([0, -0.0, np.nan, np.inf, -np.inf, 1, -1, 1e-45, 1e-39, 3e38, -3e38, -100], np.float32)
MAGNITUDES = np.geomspace(1e-30, 1e30, 3001, dtype=np.float32)
erf = np.vectorize(math.erf)


def run(build, *inputs, threads=1):
    network, feeds = network_of(build, inputs)
    return nw.compile(network, ["CpuAcc"], threads, optimize=False).run(feeds)["y0"]


@pytest.mark.parametrize(
    ("build", "exact", "atol"),
    [
        (L.exp, np.exp, 1e-44),
        (L.expm1, np.expm1, 1e-37),
        (L.log, np.log, 0),
        (L.log1p, np.log1p, 1e-37),
        (L.erf, erf, 1e-37),
        (L.sin, np.sin, 0),
        (L.cos, np.cos, 0),
        (L.tan, np.tan, 0),
        (L.tanh, np.tanh, 1e-37),
        (L.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 1e-37),
        (L.soft_relu, lambda x: np.logaddexp(x, 0), 1e-37),
        (L.gelu, lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, 6e-7),
    ],
)
def test_formulas_against_float64(build, exact, atol):
    x = np.concatenate([SPECIAL, MAGNITUDES, -MAGNITUDES, np.linspace(-12, 12, 20001, dtype=np.float32)])
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run(build, x), expected, rtol=1e-6, atol=atol)


@pytest.mark.parametrize(("build", "exact"), [(L.sin, np.sin), (L.cos, np.cos)])
def test_angles_of_any_size_and_near_zeros(build, exact):
    any_bits = np.random.default_rng(0).integers(0, 0x7F800000, 50000, np.uint32).view(np.float32)
    nearest_to_a_right_angle = np.ldexp(np.float32(16367173), [72, 73, 74])
    x = np.concatenate([any_bits, np.float32(np.arange(50000) * np.pi / 2), nearest_to_a_right_angle])
    np.testing.assert_allclose(run(build, x), exact(x.astype(np.float64)), rtol=1e-6)
    assert run(build, np.float32([-0.0])).tobytes() == exact(np.float32([-0.0])).tobytes()


@pytest.mark.parametrize("build", [L.erf, L.tanh])
def test_saturation_is_exact(build):
    assert run(build, np.float32([-np.inf, -50, 0, 50, np.inf])).tolist() == [-1, -1, 0, 1, 1]


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, -2, 7, 32, 0.5, -0.5, 1.5, 0.75, -2.2])
def test_power_by_a_constant(exponent):
    x = np.concatenate([SPECIAL[[0, 2, 3, 4, 5, 6]], values(50) * 3])
    expected = np.float32([np.nan if -np.inf < v < 0 and exponent % 1 else 0 for v in x])
    with np.errstate(all="ignore"):
        expected += np.power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(run(lambda x: x**exponent, x), expected, rtol=2e-6)


@pytest.mark.parametrize("build", [lambda x: x**x, lambda x: x**np.inf, lambda x: x**33, lambda x: x ** values(3)])
def test_other_powers_are_refused(build):
    with pytest.raises(nw.UnsupportedError, match="unless the exponent is one constant"):
        run(build, values(3))


def test_prelu_is_exact():
    check(L.prelu, SPECIAL[:, None], SPECIAL, rtol=0, atol=0)


def test_a_chain_with_branches_is_one_workload():
    def build(x, y):
        shifted = x - values(13)
        return L.erf(shifted) * L.prelu(shifted**3, y) + x

    assert check(build, values(2, 5, 13), values(2, 1, 1)) == ["Chain"]


def test_results_that_are_shared_or_broadcast_end_a_chain():
    def build(x, y):
        shared = L.tanh(x) + 1
        return shared, L.relu(shared * L.sigmoid(y))

    assert sorted(check(build, values(4, 9), values(9))) == ["Activation", "Chain", "Chain"]


def test_long_chains_are_cut():
    def build(x):
        for n in range(20):
            x = L.tanh(x + values(5, seed=n))
        return x

    assert 2 < len(check(build, values(3, 5))) < 6


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([1, 2, 3, 8, 19]), max_size=4), st.sampled_from(list(WIDTHS)), st.booleans(), st.data())
def test_any_graph_and_broadcast(shape, lanes, at_end, data):
    inputs = [values(*(data.draw(st.sampled_from([size, 1])) for size in shape[n // 2 :]), seed=n) for n in range(3)]
    operations = st.sampled_from([L.subtract, L.multiply, L.prelu, lambda x, _: L.tanh(x)])
    steps = data.draw(st.lists(st.tuples(operations, st.integers(1, 3), st.integers(1, 3)), min_size=2, max_size=7))

    def build(*tensors):
        for operation, left, right in steps:
            tensors += (operation(tensors[-left], tensors[-right]),)
        return tensors[-1]

    check(build, *inputs, lanes=lanes, at_end=at_end)


@pytest.mark.parametrize("shape", [(3, 2, 9001), (3, 3001, 7)])
def test_many_tasks_on_threads(shape):
    x, y, z = values(*shape), values(shape[-1]), values(3, 1, 1)
    np.testing.assert_array_equal(run(lambda x, y, z: (x - y) * z, x, y, z, threads=3), (x - y) * z)


def test_new_sizes_share_the_code():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, "height", "width")))
    network.add_output("y", L.relu(x - network.add_input("row", nw.TensorInfo(("width",)))))
    model = nw.compile(network, ["CpuAcc"])
    with mock.patch.object(launch, "compiled", wraps=launch.compiled) as compiled:
        for height, width in (2, 3), (1, 16), (70, 5000):
            x, row = values(1, height, width), values(width)
            np.testing.assert_array_equal(model.run({"x": x, "row": row})["y"], np.maximum(x - row, 0))
    assert len({call.args[0] for call in compiled.call_args_list}) == 1
