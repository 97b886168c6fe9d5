"""Defines the cases for convolutions, in each rank and layout."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array, ConstTensor, Quantization
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, Pads, gives, is_inside, line, rescaled, to_nchw, windows

# The builder's options and the padding that they come to, for a 3x2 kernel on a 6x7 image.
_GEOMETRIES: dict[str, tuple[dict[str, Any], Pads]] = {
    "valid": ({}, [(0, 0), (0, 0)]),
    "strided": ({"strides": (2, 3), "padding": 1}, [(1, 1), (1, 1)]),
    "dilated": ({"dilations": (2, 3), "padding": (1, 2)}, [(1, 1), (2, 2)]),
    "asymmetric": ({"padding": [(0, 2), (1, 0)]}, [(0, 2), (1, 0)]),
    "same": ({"strides": (2, 2), "padding": "same"}, [(0, 1), (0, 1)]),
    "same_lower": ({"strides": (2, 2), "padding": "same_lower"}, [(1, 0), (1, 0)]),
    "same_dilated": ({"dilations": (2, 3), "padding": "same"}, [(2, 2), (1, 2)]),
    "window_in_padding": ({"strides": (2, 2), "padding": [(4, 3), (2, 5)]}, [(4, 3), (2, 5)]),
}


def convolved(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    pads: Pads = ((0, 0), (0, 0)),
    strides: tuple[int, ...] = (1, 1),
    dilations: tuple[int, ...] = (1, 1),
) -> Array:
    """Convolve channels-last data, tap by tap. The groups follow from the weights, [O, *kernel, I / groups]."""
    sizes, (outputs, *kernel, depth) = x.shape[1:-1], weights.shape
    geometry = zip(sizes, pads, kernel, dilations, strides, strict=True)
    counts = [(size + sum(pad) - (k - 1) * dilation - 1) // stride + 1 for size, pad, k, dilation, stride in geometry]
    x, weights, result = x.astype(float), weights.astype(float), np.zeros((len(x), *counts, outputs))
    for at, taps in windows(counts, kernel, strides, dilations, pads):
        for output in range(outputs):
            first = output // (outputs * depth // x.shape[-1]) * depth
            for tap, position in taps.items():
                if is_inside(position, sizes):
                    result[:, *at, output] += x[:, *position, first : first + depth] @ weights[output, *tap]
    return result if bias is None else result + bias.astype(float)


def _in_both_layouts(name: str, x: Array, weights: Array, geometry: str, depthwise: bool = False) -> Iterator[Case]:
    options, pads = _GEOMETRIES[geometry]
    bias, steps = normal(len(weights)), {key: value for key, value in options.items() if key != "padding"}
    if depthwise:
        nhwc = nchw = partial(L.depthwise_convolution2d, weights=weights.swapaxes(0, 3), bias=bias, **options)
    else:
        groups = x.shape[-1] // weights.shape[-1]
        nhwc = partial(L.convolution2d, weights=weights, bias=bias, groups=groups, **options)
        nchw = partial(nhwc, weights=to_nchw(weights))
    expected = partial(convolved, x, weights, bias, pads, **steps)
    yield Case(f"{name}_{geometry}", [x], nhwc, lambda _: expected())
    yield Case(f"{name}_{geometry}_nchw", [to_nchw(x)], partial(nchw, layout="NCHW"), lambda _: to_nchw(expected()))


def cases() -> Iterator[Case]:
    x = normal(2, 6, 7, 4)
    for geometry in _GEOMETRIES:
        yield from _in_both_layouts("convolution2d", x, normal(5, 3, 2, 4), geometry)
        yield from _in_both_layouts("depthwise", x, normal(4, 3, 2, 1), geometry, depthwise=True)
    yield from _in_both_layouts("convolution2d_groups", x, normal(6, 3, 2, 2), "strided")
    yield from _in_both_layouts("convolution2d_group_per_channel", x, normal(4, 3, 2, 1), "same")
    yield from _in_both_layouts("convolution2d_pointwise", normal(1, 3, 5, 19), normal(21, 1, 1, 19), "valid")
    yield from _in_both_layouts("depthwise_multiplier", x, normal(12, 3, 2, 1), "same", depthwise=True)
    yield from _in_both_layouts("convolution2d_empty", x[:0], normal(5, 3, 2, 4), "valid")
    yield from _in_both_layouts("depthwise_empty", x[:0], normal(4, 3, 2, 1), "valid", depthwise=True)
    yield Case("convolution2d_fed_weights", [x, normal(3, 2, 2, 4)], L.convolution2d, convolved)
    fed = [x, normal(1, 2, 2, 8)]
    yield Case("depthwise_fed_weights", fed, L.depthwise_convolution2d, lambda x, w: convolved(x, w.swapaxes(0, 3)))
    for kind in OTHER_FLOATS:
        inputs = [each.astype(kind.numpy) for each in (x, normal(3, 2, 2, 4), normal(3))]
        yield Case(f"convolution2d_{kind}", inputs, L.convolution2d, convolved)
    yield from _quantized_cases()
    yield from _other_ranks(L.convolution1d, (9,))
    yield from _other_ranks(L.convolution3d, (5, 4, 6))


def _other_ranks(convolve: Callable[..., Any], sizes: tuple[int, ...]) -> Iterator[Case]:
    name, rank = convolve.__name__, len(sizes)
    x, bias = normal(2, *sizes, 4), normal(8)
    steps: dict[str, Any] = {"strides": (2, 1, 3)[:rank], "dilations": (2, 1, 2)[:rank]}
    for groups in (1, 2, 4):
        weights, pads = normal(8, *(3, 2, 2)[:rank], 4 // groups), [(1, 2), (0, 1), (2, 0)][:rank]
        build = partial(convolve, bias=bias, groups=groups, padding=pads, **steps)
        expected = convolved(x, weights, bias, pads, **steps)
        yield Case(f"{name}_groups{groups}", [x], partial(build, weights=weights), gives(expected))
        fed = [to_nchw(x), to_nchw(weights)]
        yield Case(f"{name}_groups{groups}_nchw", fed, partial(build, layout="NCHW"), gives(to_nchw(expected)))
    row, pair = quantized(line(rank, 12, 14, 16), 0.5, 10), quantized(line(rank, 2, 4), 0.5)
    same = partial(convolve, weights=pair, padding="same", requantize=rescaled(0.5, -5))
    yield Case(f"{name}_quantized", [row], same, gives(line(rank, 5, 11, 1)))


def _quantized_cases() -> Iterator[Case]:
    """The row 1 2 3, padded in front with a real 0, under the kernels 1 2 and -1 1, with the biases 1 and -1."""
    x = quantized(np.reshape([12, 14, 16], (1, 1, 3, 1)), 0.5, 10)
    kernels = np.array([[2, 4], [-4, 4]], np.int8).reshape(2, 1, 2, 1)
    bias = ConstTensor(np.array([4, -8], np.int32), Quantization([0.25, 0.125], axis=0))
    options: dict[str, Any] = {"bias": bias, "padding": [(0, 0), (1, 0)], "requantize": rescaled(0.5, -5)}
    expected = gives([[[[1, -5], [7, -5], [13, -5]]]])
    weights = ConstTensor(kernels, Quantization([0.5, 0.25], axis=0))
    yield Case("convolution2d_quantized", [x], partial(L.convolution2d, weights=weights, **options), expected)
    weights = ConstTensor(kernels.swapaxes(0, 3), Quantization([0.5, 0.25], axis=3))
    yield Case("depthwise_quantized", [x], partial(L.depthwise_convolution2d, weights=weights, **options), expected)
