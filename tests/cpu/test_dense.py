"""Dense convolution, direct and by Winograd's method, against sums in float64."""

import itertools
from unittest import mock

import attrs
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.common.epilogue import Broadcast, Epilogue
from netwright.backends.common.formulas import Link
from netwright.backends.cpu import host_target
from netwright.backends.cpu.kernels.convolution import NarrowConvolution
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.backends.cpu.kernels.winograd.convolution import Winograd
from netwright.backends.cpu.kernels.winograd.outliers import channel_scales
from netwright.backends.cpu.runtime.launch import Launch
from netwright.backends.cpu.runtime.program import Program
from support.cpu import WIDTHS, check, check_sizes, constant, guarded, network_of, values

SUBTRACT_FROM = Epilogue((Link(L.ElementwiseBinaryDescriptor(operation="subtract"), (1, 0)),), (Broadcast.WHOLE,))


def target_of(lanes, **changes):
    return attrs.evolve(host_target(), lanes=lanes, registers=WIDTHS[lanes], **changes)


def window_of(shape, pads=((1, 1), (1, 1)), taps=3, dilations=(1, 1), stride=1):
    def axis(size, pad, dilation):
        count = (size + sum(pad) - (taps - 1) * dilation - 1) // stride + 1
        return Axis(size=size, count=count, taps=taps, stride=stride, dilation=dilation, before=pad[0], after=pad[1])

    return Window(shape[0], *map(axis, shape[1:3], pads, dilations), shape[3])


def convolved(image, weights, pads=((1, 1), (1, 1)), dilations=(1, 1)):
    padded = np.pad(image.astype(np.float64), ((0, 0), *pads, (0, 0)))
    reach = [(weights.shape[1] - 1) * dilation + 1 for dilation in dilations]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))[..., :: dilations[0], :: dilations[1]]
    return np.einsum("nyxcij,oijc->nyxo", windows, weights)


def run_winograd(kernel, target, image, weights, *operands, direct_weights=None, at_end=True):
    """Tiles with an outlier take `direct_weights`, if they are given."""
    input, result = (
        guarded(image.shape, at_end=at_end),
        guarded((*kernel.window.output_shape, len(weights)), "f", at_end),
    )
    input[...] = image
    own = constant(weights if direct_weights is None else direct_weights)
    packed = kernel.packing(target)(weights), channel_scales(weights)
    kernel = attrs.evolve(kernel, weight_strides=tuple(stride // 4 for stride in own.strides))
    Program([Launch(kernel, [result, input, *map(constant, packed), own, *map(constant, operands)], target)]).execute()
    return result


each_tile = pytest.mark.parametrize(("side", "taps"), [(2, 3), (4, 3), (2, 5)])


@pytest.mark.slow_except_every(11)
@each_tile
@pytest.mark.parametrize(
    ("lanes", "vectors", "bands", "shape", "outputs", "pads", "dilations"),
    [
        (8, 2, 1, (2, 19, 22, 16), 32, ((1, 1), (1, 1)), (1, 1)),
        (8, 3, 2, (1, 9, 7, 13), 53, ((0, 0), (0, 0)), (1, 1)),
        (8, 1, 1, (3, 1, 2, 5), 2, ((2, 2), (2, 1)), (1, 1)),
        (4, 4, 3, (1, 13, 30, 9), 35, ((0, 1), (7, 2)), (1, 1)),
        (16, 2, 1, (1, 8, 11, 35), 17, ((3, 6), (1, 0)), (1, 1)),
        (8, 2, 1, (2, 17, 19, 8), 16, ((2, 2), (3, 3)), (2, 3)),
        (8, 2, 1, (1, 9, 14, 8), 16, ((12, 12), (1, 1)), (6, 1)),
    ],
)
def test_winograd_handles_any_shape_within_its_buffers(
    side, taps, lanes, vectors, bands, shape, outputs, pads, dilations
):
    target, weights = target_of(lanes), values(outputs, taps, taps, shape[3])
    kernel = Winograd(window_of(shape, pads, taps, dilations), outputs, SUBTRACT_FROM, side, vectors, bands)
    image = values(*shape)
    holed = image.copy()
    holed[0, 0, 0, 0] = holed[-1, -1, -1, -1] = np.nan
    for x, at_end in itertools.product((image, holed), (True, False)):
        sums = convolved(x, weights, pads, dilations)
        residual = values(*sums.shape, seed=1)
        result = run_winograd(kernel, target, x, weights, residual, at_end=at_end)
        np.testing.assert_allclose(result, residual - sums, rtol=0, atol=1e-5 * np.nanmax(np.abs(sums), initial=0))


def test_the_tile_shrinks_as_the_weights_come_to_outweigh_the_image():
    def side(size, channels, outputs, **path):
        kernel = Winograd.fastest(window_of((1, size, size, channels), **path), outputs, (), target_of(8), threads=1)
        return kernel and kernel.side

    assert [side(56, 64, 64), side(7, 512, 512), side(2, 512, 512)] == [4, 2, None]
    assert [side(200, 3, 16), side(56, 64, 64, stride=2), side(56, 64, 64, taps=4)] == [None] * 3


def padded_3x3(weights):
    return lambda x: L.convolution2d(x, weights, padding=((1, 1), (1, 1)), layout="NHWC")


def test_winograd_gives_the_same_bits_on_any_number_of_threads():
    image, weights = values(1, 16, 16, 64), values(96, 3, 3, 64)
    network, feeds = network_of(padded_3x3(weights), [image])
    with mock.patch.object(Winograd, "packing", autospec=True, side_effect=Winograd.packing) as packing:
        one, three = (nw.compile(network, threads=threads).run(feeds)["y0"] for threads in (1, 3))
    assert {call.args[0].threads for call in packing.call_args_list} == {1, 3}
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, convolved(image, weights), atol=5e-4)


def plain_winograd(side, taps):
    """For images of 21 by 22 pixels and 20 channels, with their padding."""
    pads = ((taps // 2,) * 2,) * 2
    return Winograd(window_of((1, 21, 22, 20), pads, taps), 19, Epilogue(), side, vectors=2), pads


def assert_rounded_as_a_direct_sum(result, image, weights, pads):
    """Each error must be small beside the terms of that output's own sum. Beyond float32, it may have overflowed."""
    with np.errstate(invalid="ignore"):
        sums, terms = convolved(image, weights, pads), convolved(np.abs(image), np.abs(weights), pads)
    is_finite = terms < np.finfo(np.float32).max
    np.testing.assert_array_equal(result[~np.isfinite(sums)], sums[~np.isfinite(sums)])
    assert np.all(np.abs(result[is_finite] - sums[is_finite]) <= 1e-5 * terms[is_finite])


@pytest.mark.slow_except_every(11)
@each_tile
@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, -9999, 65535, 1e20, -3.4e38])
def test_an_outlier_reaches_only_the_windows_that_hold_it(side, taps, fill):
    (kernel, pads), weights = plain_winograd(side, taps), values(19, taps, taps, 20) / 8
    weights[0, 1, 1] = weights[1, ..., 19] = 0  # these outputs may hold the outlier and yet be small
    pixels = [(0, 0), (20, 21), *((at, at + 1) for at in range(8, 12))]
    regions = [np.s_[5:17, :13], np.s_[7, :], np.s_[::2, ::2], np.s_[:, :]]
    for place, channels in itertools.product(pixels + regions, (19, slice(None))):
        image = np.maximum(values(1, 21, 22, 20), 0)
        image[0, *place, channels] = fill
        assert_rounded_as_a_direct_sum(run_winograd(kernel, target_of(8), image, weights), image, weights, pads)


@each_tile
def test_an_outlier_is_measured_by_the_weights_of_its_channel(side, taps):
    (kernel, pads), weights = plain_winograd(side, taps), values(19, taps, taps, 20)
    image = values(1, 21, 22, 20)
    image[..., 0], weights[..., 0], weights[..., 2] = 30000, weights[..., 0] / 30000, 0
    image[0, 5, 5, 1], image[0, 14, 14, 2] = -9999, -3.4e38
    assert_rounded_as_a_direct_sum(run_winograd(kernel, target_of(8), image, weights), image, weights, pads)


@each_tile
@pytest.mark.parametrize("weight", [np.nan, np.inf, -np.inf, 3e38])
def test_a_weight_that_cannot_be_transformed_gives_the_direct_result(side, taps, weight):
    (kernel, pads), weights = plain_winograd(side, taps), values(19, taps, taps, 20)
    image, weights[3, 0, 1, 5] = np.maximum(values(1, 21, 22, 20), 0) / 8, weight
    assert_rounded_as_a_direct_sum(run_winograd(kernel, target_of(8), image, weights), image, weights, pads)


@each_tile
@pytest.mark.parametrize("scale", [1e-25, 1, 1e6])
def test_sparse_maps_and_regions_of_zeros_are_not_computed_directly(side, taps, scale):
    (kernel, pads), weights = plain_winograd(side, taps), values(19, taps, taps, 20)
    image = np.maximum(values(1, 21, 22, 20), 0) * np.float32(scale)
    image[0, 3:14, 5:] = 0
    for x in (image, image * (values(1, 21, 22, 1) > 1.5), image * 0):
        result = run_winograd(kernel, target_of(8), x, weights, direct_weights=weights * np.nan)
        np.testing.assert_allclose(result, convolved(x, weights, pads), rtol=0, atol=1e-3 * scale)
        assert not result[convolved(x, np.abs(weights), pads) == 0].any()


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    "stored", [constant, unaligned, lambda w: constant(w.T).T, lambda w: constant(w[::-1, :, ::-1])[::-1, :, ::-1]]
)
def test_tiles_with_outliers_have_the_bits_of_the_direct_kernel(stored):
    image, weights, residual = values(1, 16, 16, 64), values(96, 3, 3, 64), values(1, 16, 16, 96)
    image[0, ::3, ::3, 7] = np.resize([-9999, np.nan, 1e20, np.inf, -3.4e38], (6, 6))
    network, feeds = network_of(lambda x, r: L.relu(padded_3x3(stored(weights))(x) + r), [image, residual])
    with mock.patch.object(Winograd, "packing", autospec=True, side_effect=Winograd.packing) as packing:
        direct = nw.compile(network, fast_math=False).run(feeds)["y0"]
        assert not packing.called
        for threads in (1, 3):
            np.testing.assert_array_equal(nw.compile(network, threads=threads).run(feeds)["y0"], direct)
        assert packing.called


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "stride", "taps", "width"),
    [(2, 1, 1, 11), (24, 2, 1, 11), (40, 2, 3, 11), (72, 1, 1, 11), (32, 2, 3, 251)],
)
def test_direct_convolution_with_a_residual_and_several_bands_of_weights(outputs, stride, taps, width):
    weights = constant(values(outputs, taps, taps, 21))
    check(
        lambda x, residual: L.convolution2d(x, weights, strides=(stride, stride), layout="NHWC") + residual,
        values(2, 5, width, 21),
        values(2, (5 - taps) // stride + 1, (width - taps) // stride + 1, outputs),
        lanes=8,
        cache_bytes=4096,
    )


@pytest.mark.slow_except_every(2)
@pytest.mark.parametrize(
    ("lanes", "weights", "path"),
    [
        (16, (3, 3, 3, 35), {"padding": 1}),
        (8, (4, 2, 3, 24), {"strides": 2, "dilations": (1, 2), "padding": "same"}),
        (4, (1, 5, 5, 3), {}),
        (16, (2, 1, 1, 40), {}),
    ],
)
def test_a_convolution_to_few_channels_takes_dot_products(lanes, weights, path):
    def build(x):
        return L.tanh(L.convolution2d(x, values(*weights) / 16, values(weights[0]), **path))

    image = values(2, 7, 17, weights[-1])
    image[0, 3, 8, 0], image[1, 0, 0, -1] = np.nan, np.inf
    with mock.patch.object(NarrowConvolution, "time", autospec=True, return_value=0) as time:
        check(build, image, lanes=lanes, at_end=False)
        check_sizes(build, ("n", "h", "w", weights[-1]), n=2, h=12, w=19, count=1, options={"lanes": lanes})
    assert time.called
