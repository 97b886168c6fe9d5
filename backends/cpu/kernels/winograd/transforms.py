"""Emits the transforms of Winograd's F(2, 3), F(4, 3) and F(2, 5) along one axis (Lavin and Gray, 2015).

F(m, r) gives m outputs of a window of r taps. Each transform evaluates polynomials at zero, at pairs of opposite
points and at infinity, in that order.
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from netwright.backends.cpu.codegen.values import Vector
from netwright.backends.cpu.kernels.convolution import PanelPacking
from netwright.core import Array

# These round several times less than the usual 1 and 2, and their powers are exact in float32.
_A, _B = 0.625, 1.5
_POINTS = {4: (0, 1, -1), 6: (0, _A, -_A, _B, -_B)}
TILE_SIDES = {3: (2, 4), 5: (2,)}
"""The outputs that one transform can give, for each number of taps."""


def transform_inputs(d: Sequence[Vector]) -> list[Vector]:
    """Transform a line of 4 or 6 input pixels to as many cells. It is `Bt @ d`."""
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    first, last = (d[n].multiply_add((_A * _B) ** 2, d[n + 2].multiply_add(-(_A**2) - _B**2, d[n + 4])) for n in (0, 1))
    pairs = []
    for point, other in ((_A, _B), (_B, _A)):
        odd, even = (d[n].multiply_add(-(other**2), d[n + 2]) for n in (1, 2))
        pairs += [odd.multiply_add(point, even), odd.multiply_add(-point, even)]
    return [first, *pairs, last]


def transform_products(m: Sequence[Vector], side: int) -> list[Vector]:
    """Transform a line of 4 or 6 cells of products to `side` outputs. It is `At @ m`."""
    even_a, odd_a = m[1] + m[2], m[1] - m[2]
    if len(m) == 4:
        return [m[0] + even_a, odd_a + m[3]]
    even_b, odd_b = m[3] + m[4], m[3] - m[4]
    if side == 2:
        return [m[0] + even_a + even_b, odd_a.multiply_add(_A, odd_b.multiply_add(_B, m[5]))]
    return [
        m[0] + even_a + even_b,
        odd_a.multiply_add(_A, odd_b * _B),
        even_a.multiply_add(_A**2, even_b * _B**2),
        odd_a.multiply_add(_A**3, odd_b.multiply_add(_B**3, m[5])),
    ]


@attrs.frozen
class WinogradPacking:
    """Transforms weights [O, taps, taps, I] for tiles of `side`, into [panel, cell, I and `width` output channels]."""

    side: int
    width: int

    def __call__(self, weights: Array) -> Array:
        taps = weights.shape[1]
        points = _POINTS[self.side + taps - 1]
        finite = [p ** np.arange(taps) / math.prod(p - q for q in points if q != p) for p in points]
        matrix = np.array([*finite, np.eye(taps)[-1]])
        (panels,) = PanelPacking(1, self.width)(weights)
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(np.kron(matrix, matrix).astype(np.float32) @ panels.reshape(len(panels), taps**2, -1))
