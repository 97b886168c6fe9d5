"""Convolutions, pooling and transposed convolutions over three axes, at fixed sizes and at named ones."""

from unittest import mock

import numpy as np
import pytest

from netwright import layers as L
from netwright.backends.cpu.kernels.winograd.convolution import Winograd
from support.cpu import check, check_sizes, values

VOLUME = "n", "d", "h", "w"
WIDTHS = [{"lanes": 16}, {"lanes": 8, "threads": 2}, {"lanes": 4}]


@pytest.fixture(autouse=True)
def threads_always_pay(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)


def weighted(layer, kind, outputs, taps, channels, **options):
    weights, bias = values(outputs, *taps, channels // options.get("groups", 1)) / 8, values(outputs)
    return lambda x: L.relu(layer(x, weights, bias, **options)), channels, kind


def convolving(*sizes, **options):
    return weighted(L.convolution3d, "Fused", *sizes, **options)


def transposing(*sizes, **options):
    return weighted(L.transpose_convolution3d, "FusedTransposed", *sizes, **options)


def pooling(algorithm, window, channels, **options):
    return lambda x: L.pooling3d(x, algorithm, window, **options), channels, "Pooling3d"


CASES = {
    "plain": convolving(19, (3, 3, 3), 2, padding=1),
    "strided": convolving(5, (3, 2, 3), 3, strides=(2, 3, 2), padding="same"),
    "grouped": convolving(6, (2, 3, 2), 4, groups=2, dilations=(3, 1, 2), padding=((2, 1), (0, 1), (1, 0))),
    "stacked": convolving(32, (3, 3, 3), 17, padding=1),
    "narrow": convolving(2, (3, 3, 3), 9, padding=1),
    "temporal": convolving(9, (3, 1, 1), 17, padding=((1, 1), (0, 0), (0, 0))),
    "spatial": convolving(32, (1, 3, 3), 32, padding="same"),
    "pointwise": convolving(2, (1, 1, 1), 16),
    "skipping_planes": convolving(4, (1, 1, 1), 3, strides=(2, 1, 1)),
    "planes_of_padding": convolving(4, (1, 1, 1), 3, padding=((0, 2), (0, 0), (0, 0))),
    "depthwise": convolving(19, (3, 3, 3), 19, groups=19, padding=1),
    "depthwise_temporal": convolving(8, (5, 1, 1), 8, groups=8, strides=(2, 1, 1), dilations=2, padding="same_lower"),
    "halving": pooling("max", 2, 16),
    "ceil": pooling("average", 3, 5, strides=2, padding=1, ceil_mode=True, count_padding=True),
    "dilated_pool": pooling("average", (2, 1, 5), 9, strides=1, dilations=(2, 1, 1), padding="same"),
    "only_padding": pooling("max", 2, 3, strides=1, padding=((3, 2), (0, 0), (1, 0))),
    "pooled_planes": pooling("l2", (1, 2, 2), 4),
    "doubling": transposing(16, (2, 2, 2), 9, strides=2),
    "cropped": transposing(5, (3, 4, 3), 3, strides=2, padding=((1, 2), (1, 1), (0, 1)), output_padding=1),
    "dilated_spread": transposing(6, (2, 1, 2), 4, strides=(3, 1, 1), dilations=2, groups=2),
    "depthwise_spread": transposing(9, (3, 3, 3), 9, strides=2, groups=9, padding="same"),
    "spread_planes": transposing(4, (1, 2, 2), 3, strides=(1, 2, 2)),
}


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize(("n", "name"), list(enumerate(CASES)))
def test_fixed_sizes(n, name):
    build, channels, kind = CASES[name]
    assert check(build, values(2, 5, 7, 16, channels), at_end=n % 2 == 0, **WIDTHS[n % 3]) == [kind]


@pytest.mark.slow
@pytest.mark.parametrize(("n", "name"), list(enumerate(CASES)))
def test_named_sizes(n, name):
    build, channels, kind = CASES[name]
    setting = {"options": WIDTHS[(n + 1) % 3], "at_end": n % 2 == 1, "count": 2}
    assert check_sizes(build, (*VOLUME, channels), n=2, d=6, h=6, w=13, **setting) == [kind]


@pytest.mark.parametrize("groups", [1, 4])
def test_an_infinite_weight_makes_nan_of_a_plane_of_padding(groups):
    weights = values(4, 3, 1, 1, 4 // groups)
    weights[1, 0] = np.inf
    check(lambda x: L.convolution3d(x, weights, groups=groups, padding="same"), np.abs(values(1, 3, 2, 2, 4)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "taps", "path"),
    [
        (WIDTHS[0], (3, 3, 3), {"padding": 1}),
        (WIDTHS[1], (2, 3, 3), {"strides": (2, 1, 1), "dilations": (3, 2, 1), "padding": ((4, 1), (0, 0), (2, 1))}),
        (WIDTHS[2], (3, 5, 5), {"padding": "same"}),
        (WIDTHS[1], (1, 3, 3), {"strides": (2, 1, 1)}),
    ],
)
def test_winograd_keeps_an_outlier_to_the_windows_that_hold_it(options, taps, path):
    x, weights = values(2, 5, 12, 16, 35), values(48, *taps, 35) / 32
    x[0, 2, 5, 7, 3], x[1, 0, 0, 0, 0], x[1, 4, 9, 12, 34] = np.nan, np.inf, -9999
    with mock.patch.object(Winograd, "packing", autospec=True, side_effect=Winograd.packing) as packing:
        check(lambda x: L.convolution3d(x, weights, **path), x, **options)
    assert packing.called
