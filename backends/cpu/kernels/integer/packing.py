"""Packs the weights of integer convolutions, for one of two kinds of product.

Most targets multiply 16-bit steps. Those with `vpdpbusd` or `sdot` multiply stored bytes, which cannot hold steps. So
the zero points are taken out of the sums afterwards, in arithmetic that wraps and is therefore exact:

    sum((x - x0) * (w - w0)) = sum(x * w) - x0 * sum(w - w0) - w0 * sum(x)
"""

import attrs
import numpy as np

from netwright.backends.cpu.codegen.language import ceil_divide
from netwright.core import Array

HEADER_STEPS = 2
"""The first steps of a panel of bytes hold int32 numbers: each output's `sum(w - w0)`, and then its `w0`."""


def weight_steps(weights: Array, zero_points: tuple[int, ...]) -> Array:
    """Subtract the zero points from weights [O, ...], giving 16-bit steps [O, all the rest]."""
    return weights.reshape(len(weights), -1) - np.array(zero_points, np.int16)[:, None]


def signed_zero_points(weights: Array, zero_points: tuple[int, ...]) -> Array:
    """The zero point of each output once the weights are int8, which uint8 ones become by losing 128."""
    return np.broadcast_to(np.array(zero_points, np.int32) - 128 * (weights.dtype == np.uint8), len(weights))


@attrs.frozen
class StepPacking:
    """Packs weights [O, ...] as 16-bit steps [panel, step, `width` outputs, `products`], filled up with zeros.

    Each of the `groups` starts a panel, and each of a window's `runs` starts a step.
    """

    zero_points: tuple[int, ...]
    groups: int
    runs: int
    width: int
    products: int

    def __call__(self, weights: Array) -> Array:
        return self._panels(weight_steps(weights, self.zero_points), self.groups, self.runs)

    def _panels(self, values: Array, groups: int, runs: int) -> Array:
        values = values.reshape(groups, len(values) // groups, runs, -1)
        _, outputs, _, run = values.shape
        filled = np.pad(values, [(0, 0), (0, -outputs % self.width), (0, 0), (0, -run % self.products)])
        return filled.reshape(-1, self.width, runs * ceil_divide(run, self.products), self.products).swapaxes(1, 2)


@attrs.frozen
class BytePacking(StepPacking):
    """Packs weights as int8, in panels that start with a header. If some `w0` is not 0, a last one gives `sum(x)`."""

    def __call__(self, weights: Array) -> Array:
        zero_points = signed_zero_points(weights, self.zero_points)
        signed = (weights ^ np.uint8(128)).view(np.int8) if weights.dtype == np.uint8 else weights
        signed = signed.reshape(len(weights), -1)
        totals = signed.sum(1, np.int32) - zero_points * signed.shape[1]
        header = self._panels(np.column_stack([totals, zero_points]).view(np.int8), self.groups, 1)
        panels = np.concatenate([header, self._panels(signed, self.groups, self.runs)], 1)
        if not zero_points.any():
            return panels
        ones = self._panels(np.ones_like(signed[:1]), 1, self.runs)
        return np.concatenate([panels, np.pad(ones, [(0, 0), (HEADER_STEPS, 0), (0, 0), (0, 0)])])
