"""Defines the cases for repeating and stacking."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, quantized
from netwright.testing.cases.definitions import floats, gives, rescaled


def cases() -> Iterator[Case]:
    column = floats([1], [2])
    yield Case("tile", [column], partial(L.tile, multiples=[2, 1]), gives([[1], [2], [1], [2]]))
    yield Case("tile_fed", [column, np.array([1, 2], np.int32)], L.tile, gives([[1, 1], [2, 2]]))
    yield Case("tile_no_times", [column], partial(L.tile, multiples=[1, 0]), gives([[], []]))
    yield Case("tile_scalar", [np.array(3)], partial(L.tile, multiples=[]), gives(3))

    yield Case("broadcast_to", [column], partial(L.broadcast_to, shape=[1, 2, 2]), gives([[[1, 1], [2, 2]]]))
    yield Case("broadcast_to_fed_ones", [column, np.array([1, 3])], L.broadcast_to, gives([[1] * 3, [2] * 3]))
    yield Case("broadcast_to_shape_of", [column], lambda x: L.broadcast_to(7, L.shape_of(x)), gives([[7], [7]]))
    yield Case("broadcast_to_quantized", [quantized(4, 0.5, 3)], partial(L.broadcast_to, shape=2), gives([4, 4]))

    yield Case("stack", [column, -column], lambda *xs: L.stack(xs), gives([[[1], [2]], [[-1], [-2]]]))
    yield Case("stack_last", [column, -column], lambda *xs: L.stack(xs, -1), gives([[[1, -1]], [[2, -2]]]))
    yield Case("stack_sizes", [column], lambda x: L.stack([L.size_of(x), 5]), gives([2, 5]))
    stored = [quantized([4], 0.5), quantized([3], 2)]
    yield Case("stack_rescaled", stored, lambda *xs: L.stack(xs, requantize=rescaled(1, 1)), gives([[3], [7]]))
    yield Case("unstack", [column], L.unstack, gives([1], [2]), symbolic=False)
    yield Case("unstack_counted", [column], partial(L.unstack, axis=-1, count=1), gives([1, 2]))
