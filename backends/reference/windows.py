"""Sliding a window over channels-last data."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netwright.core import Array
from netwright.layers import DataLayout, WindowDescriptor


def channels_last(array: Array, layout: DataLayout) -> Array:
    return array.transpose(layout.permutation_to(DataLayout.NHWC, array.ndim))


def in_layout(array: Array, layout: DataLayout) -> Array:
    """Channels-last data in `layout`."""
    return array.transpose(DataLayout.NHWC.permutation_to(layout, array.ndim))


def taps(
    x: Array,
    window: WindowDescriptor,
    kernel: Sequence[int],
    counts: Sequence[int],
    padding: float = 0,
    overhang: float | None = None,
) -> Iterator[tuple[Any, Array]]:
    """For each position in the kernel, what it sees from all `counts` positions of the window.

    `padding` fills the declared padding, and `overhang` (by default the same) what lies beyond it.
    """
    pads = window.pads(x.shape[1:-1], kernel)
    x = _padded(x, pads, padding)
    needed = [
        (n - 1) * stride + span for n, stride, span in zip(counts, window.strides, window.spans(kernel), strict=True)
    ]
    beyond = [(0, max(0, need - size)) for need, size in zip(needed, x.shape[1:-1], strict=True)]
    x = _padded(x, beyond, padding if overhang is None else overhang)
    for position in itertools.product(*map(range, kernel)):
        geometry = zip(position, window.dilations, window.strides, counts, strict=True)
        yield position, x[:, *(slice(p * d, p * d + n * stride, stride) for p, d, stride, n in geometry)]


def _padded(x: Array, pads: Sequence[tuple[int, int]], value: float) -> Array:
    if not any(map(any, pads)):
        return x
    return np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=np.array(value, x.dtype))
