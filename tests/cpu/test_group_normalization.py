"""Instance and group normalization on CpuAcc."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import check, check_sizes, network_of, values

WIDTHS = [{"lanes": 16}, {"lanes": 8, "threads": 2}, {"lanes": 4}]


@pytest.fixture(autouse=True)
def threads_always_pay(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)


def normalizing(channels, groups):
    return lambda x: L.group_normalization(x, values(channels), values(channels, seed=1), groups=groups)


@pytest.mark.parametrize(
    ("n", "shape", "groups"),
    [(0, (3, 12), 3), (1, (2, 600, 1), 1), (2, (2, 17, 31, 35), 7), (3, (2, 3, 4, 5, 70), 70), (4, (1, 256, 32), 1)],
)
def test_any_rank(n, shape, groups):
    layers = check(normalizing(shape[-1], groups), values(*shape), at_end=n % 2 == 0, **WIDTHS[n % 3])
    assert layers == ["FusedNormalization"]


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("options", WIDTHS)
def test_named_sizes(options):
    layers = check_sizes(normalizing(20, 4), ("n", "d", "h", "w", 20), n=3, d=5, h=9, w=13, count=3, options=options)
    assert layers == ["FusedNormalization"]


def test_named_channels_run_in_parts():
    assert "LayerNormalization" in check_sizes(L.instance_normalization, ("n", "w", "c"), n=2, w=9, c=20, count=2)


def test_operands_may_be_scalars_or_computed_and_later_layers_are_fused():
    def build(x, scale):
        return L.swish(L.instance_normalization(x, scale, np.float32(2)) + x), L.instance_normalization(x, None, scale)

    assert check(build, values(2, 9, 19), values(19)) == ["FusedNormalization"] * 2


@pytest.mark.parametrize("groups", [2, 6])
def test_a_mean_far_from_zero_costs_no_digits(groups):
    x = values(2, 3000, 6) + np.float32([1e6] * 3 + [-3e4] * 3)
    x[1, 0] += 500  # the first pixel, from which distances are measured, is no typical one
    grouped = x.astype(np.float64).reshape(2, -1, groups, 6 // groups)
    deviations = grouped - grouped.mean((1, 3), keepdims=True)
    expected = deviations / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)
    network, feeds = network_of(lambda x: L.group_normalization(x, groups=groups), [x])
    result = nw.compile(network, backends=["CpuAcc"]).run(feeds)["y0"]
    np.testing.assert_allclose(result, expected.reshape(x.shape), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("pixel", [0, 4])
def test_nan_and_infinity_spoil_only_their_group(pixel):
    x = values(2, 5, 6)
    x[0, pixel, 0], x[0, pixel, 5], x[1, pixel, 3], x[1, :, :2] = np.inf, np.nan, -np.inf, 7
    check(normalizing(6, 3), x)


@pytest.mark.slow
def test_a_channels_first_network_has_transposes_only_at_its_edges():
    def build(x):
        x = L.convolution3d(x, values(6, 2, 3, 3, 3) / 8, padding=1, layout="NCHW")
        x = L.max_pooling3d(L.relu(L.instance_normalization(x, layout="NCHW")), 2, layout="NCHW")
        x = L.transpose_convolution3d(x, values(4, 6, 2, 2, 2), strides=2, layout="NCHW")
        return L.group_normalization(x, groups=2, layout="NCHW") * values(4, 1, 1, 1)

    inner = ["Fused", "FusedNormalization", "Pooling3d", "FusedTransposed", "FusedNormalization"]
    assert check(build, values(2, 2, 4, 6, 8)) == ["Transpose", *inner, "Transpose"]
