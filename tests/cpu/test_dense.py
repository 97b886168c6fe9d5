"""Dense convolution, direct and by Winograd's method, against sums in float64."""

from unittest import mock

import attrs
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu import host_target
from netwright.backends.cpu.kernels.epilogue import Operand, Step
from netwright.backends.cpu.kernels.windows import Axis, Window
from netwright.backends.cpu.kernels.winograd import Winograd
from netwright.backends.cpu.launch import Launch, Program
from support.cpu import WIDTHS, check, constant, guarded, network_of, values

SUBTRACT_FROM = Step(L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.SUBTRACT), Operand.WHOLE, True)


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


@pytest.mark.parametrize(("side", "taps"), [(2, 3), (4, 3), (2, 5)])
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
    kernel = Winograd(window_of(shape, pads, taps, dilations), outputs, (SUBTRACT_FROM,), side, vectors, bands)
    sums = convolved(values(*shape), weights, pads, dilations)
    residual = values(*sums.shape, seed=1)
    for at_end in (True, False):
        image, result = guarded(shape, at_end=at_end), guarded(sums.shape, at_end=at_end)
        image[...] = values(*shape)
        buffers = [result, image, constant(kernel.packing(target)(weights)), constant(residual)]
        Program([Launch(kernel, buffers, target)]).execute()
        np.testing.assert_allclose(result, residual - sums, rtol=0, atol=1e-5 * np.abs(sums).max())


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
    assert {call.args[0].bands for call in packing.call_args_list} == {1, 3}
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, convolved(image, weights), atol=5e-4)


def test_without_fast_math_a_nan_reaches_only_the_windows_that_hold_it():
    image, weights = values(1, 16, 16, 32), values(32, 3, 3, 32)
    image[0, 5, 6, 7], image[0, 12, 1, 0] = np.nan, np.inf
    network, feeds = network_of(padded_3x3(weights), [image])
    result = nw.compile(network, fast_math=False).run(feeds)["y0"]
    np.testing.assert_allclose(result, convolved(image, weights), atol=1e-4)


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
