"""Slides a window over channels-last data. A tap is one position in the kernel."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from netwright.core import Array
from netwright.layers import DataLayout, WindowDescriptor


def channels_last(array: Array, layout: DataLayout) -> Array:
    """View data in `layout` with its channels last."""
    return array.transpose(layout.permutation_to(DataLayout.NHWC, array.ndim))


def in_layout(array: Array, layout: DataLayout) -> Array:
    """View channels-last data in `layout`."""
    return array.transpose(DataLayout.NHWC.permutation_to(layout, array.ndim))


def taps(
    x: Array, window: WindowDescriptor, kernel: Sequence[int], counts: Sequence[int], padding: float = 0
) -> Iterator[tuple[Any, Array]]:
    """Yield each position in the kernel, with what it sees from all `counts` positions of the window."""
    seen = patches(x, window, kernel, counts, padding)
    return ((position, seen[position]) for position in itertools.product(*map(range, kernel)))


def patches(
    x: Array,
    window: WindowDescriptor,
    kernel: Sequence[int],
    counts: Sequence[int],
    padding: float = 0,
    overhang: float | None = None,
) -> Array:
    """View what all the `taps` see as one array: [*kernel, batch, *counts, channels].

    `padding` fills the declared padding, and `overhang` (by default the same) what lies beyond it.
    """
    pads = window.pads(x.shape[1:-1], kernel)
    x = _padded(x, pads, padding)
    needed = [
        (n - 1) * stride + span for n, stride, span in zip(counts, window.strides, window.spans(kernel), strict=True)
    ]
    beyond = [(0, max(0, need - size)) for need, size in zip(needed, x.shape[1:-1], strict=True)]
    x = _padded(x, beyond, padding if overhang is None else overhang)
    image, *steps, channel = x.strides
    within, between = ([a * b for a, b in zip(steps, each, strict=True)] for each in (window.dilations, window.strides))
    return as_strided(x, (*kernel, len(x), *counts, x.shape[-1]), (*within, image, *between, channel), writeable=False)


def scatter_taps(
    window: WindowDescriptor,
    kernel: Sequence[int],
    blocks: Callable[[Any], Array],
    starts: Sequence[int],
    sizes: Sequence[int],
) -> Array:
    """Add the `blocks` of each kernel position where that position reads, which is the transpose of `taps`.

    The sum is cropped, or extended with zeros, to `sizes` from `starts`.
    """
    first = blocks((0,) * len(kernel))
    batch, *counts, channels = first.shape
    geometry = zip(counts, window.strides, window.spans(kernel), starts, sizes, strict=True)
    extents = [max(n * stride + span, start + size) for n, stride, span, start, size in geometry]
    total = np.zeros((batch, *extents, channels), first.dtype)
    for position in itertools.product(*map(range, kernel)):
        axes = zip(position, window.dilations, window.strides, counts, strict=True)
        slices = [slice(tap * dilation, tap * dilation + n * stride, stride) for tap, dilation, stride, n in axes]
        total[:, *slices] += blocks(position) if any(position) else first
    return total[:, *(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))]


def mix_channels(x: Array, weights: Array, groups: int) -> Array:
    """Multiply [..., I] by weights [O, I / groups], group by group, which gives [..., O]."""
    outputs, depth = weights.shape
    if depth == 1:
        return np.asarray((x if outputs == groups else x.repeat(outputs // groups, axis=-1)) * weights[:, 0])
    rows = x.reshape(-1, groups, depth).transpose(1, 0, 2)
    columns = np.ascontiguousarray(weights).reshape(groups, -1, depth).transpose(0, 2, 1)
    return np.asarray(rows @ columns).transpose(1, 0, 2).reshape(*x.shape[:-1], outputs)


def _padded(x: Array, pads: Sequence[tuple[int, int]], value: float) -> Array:
    if not any(map(any, pads)):
        return x
    return np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=np.array(value, x.dtype))
