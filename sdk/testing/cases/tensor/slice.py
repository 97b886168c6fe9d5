"""Defines the cases for slices, reversals and triangles."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import floats, gives


def cases() -> Iterator[Case]:
    x, cut = normal(4, 5, 6), L.strided_slice
    yield Case("strided_slice", [x], partial(cut, begin=[1, -4], end=[3, 99]), lambda x: x[1:3, -4:])
    backwards = partial(cut, begin=[None, -2], end=[None, 0], strides=[-2, -1], axes=[-1, 0])
    yield Case("strided_slice_backwards", [x], backwards, lambda x: x[-2:0:-1, :, ::-2])
    masked = partial(cut, begin=[2, -1, 3], end=[3, 0, 0], begin_mask=1, end_mask=4, shrink_axis_mask=2)
    yield Case("strided_slice_masked", [x], masked, lambda x: x[:3, -1, 3:])
    fed = [x, np.array([4], np.int32), np.array([0]), np.array([-3]), np.array([1])]
    yield Case(
        "strided_slice_fed", fed, lambda x, *lists: cut(x, *lists[:3], axes=lists[3]), lambda x, *_: x[:, 4:0:-3]
    )
    yield Case(
        "strided_slice_fed_index", [x, np.array([-1])], partial(cut, end=[0], shrink_axis_mask=1), lambda x, _: x[-1]
    )
    before_first = partial(cut, begin=[-9], end=[None], strides=[-1])
    yield Case("strided_slice_before_first", [x], before_first, lambda x: x[:0])
    yield Case("strided_slice_clamped", [x], partial(before_first, clamp_begin=True), lambda x: x[:1])
    yield Case("strided_slice_of_shape", [x], lambda x: cut(L.shape_of(x), [1], [2**63 - 1]), gives([5, 6]))
    yield Case("strided_slice_quantized", [quantized([4, -7], 0.5, 3)], partial(cut, begin=1, end=2), gives([-7]))

    yield Case("reverse", [x], partial(L.reverse, axes=[0, -1]), lambda x: x[::-1, :, ::-1])
    yield Case("reverse_nothing", [x], partial(L.reverse, axes=[]), lambda x: x)
    yield Case("reverse_fed", [x, np.array([1], np.int32)], L.reverse, lambda x, _: x[:, ::-1])

    table, lengths, flipped = floats([1, 2, 3], [4, 5, 6]), np.array([2, 0]), floats([2, 1, 3], [4, 5, 6])
    yield Case("reverse_sequence", [table, lengths], L.reverse_sequence, gives(flipped))
    time_major = partial(L.reverse_sequence, sequence_axis=0, batch_axis=1)
    yield Case("reverse_sequence_time_major", [table.T, lengths], time_major, gives(flipped.T))

    yield Case("trilu_upper", [x], L.trilu, np.triu)
    yield Case("trilu_lower", [x > 0, np.array(-1)], partial(L.trilu, upper=False), lambda x, _: np.tril(x, -1))
    yield Case(
        "trilu_quantized", [quantized(table, 0.5, -3)], partial(L.trilu, diagonal=1), gives([[-3, 2, 3], [-3, -3, 6]])
    )
