"""Builds NumPy's functions that sort, and that find elements by their values."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.layers.arrays.promotion import as_slot, cast, promoted_slots
from netwright.layers.arrays.reshaping import along, at_least, length, ravel, reshape
from netwright.layers.arrays.table import implements
from netwright.layers.builders import network_of
from netwright.layers.sizes import sizes_of


def _as_numbers(a: OutputSlot) -> OutputSlot:
    return L.cast(a, np.int32) if a.dtype == bool else a


def _position(build: Callable[..., Any], a: OutputSlot, axis: int | None = None, *, keepdims: bool = False) -> Any:
    if axis is None:
        return at_least(a.ndim if keepdims else 0, build(ravel(_as_numbers(a)), 0))
    return build(_as_numbers(a), axis, keep_dims=keepdims)


implements("argmax")(functools.partial(_position, L.argmax))
implements("argmin")(functools.partial(_position, L.argmin))


def _sorted(a: OutputSlot, axis: int | None) -> tuple[OutputSlot, ...]:
    """The values in order, and their positions. The sort is stable, so it serves for every `kind`."""
    a, axis = along(_as_numbers(a), axis)
    return L.top_k(a, length(a, axis), axis, largest=False)


@implements("sort")
def _sort(a: OutputSlot, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> OutputSlot:
    return cast(_sorted(a, axis)[0], a.dtype)


@implements("argsort")
def _argsort(a: OutputSlot, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    return _sorted(a, axis)[1]


# What is sorted is also partitioned, wherever `kth` is.
implements("partition")(lambda a, kth, axis=-1: _sort(a, axis))
implements("argpartition")(lambda a, kth, axis=-1: _argsort(a, axis))


@implements("nonzero")
def _nonzero(a: OutputSlot) -> tuple[OutputSlot, ...]:
    require(a.ndim, "a scalar has no positions; use `np.atleast_1d` first")
    return tuple(L.nonzero(a))


implements("flatnonzero")(lambda a: L.nonzero(ravel(a))[0])
implements("argwhere")(lambda a: L.nonzero(a).T)


@implements("unique")
def _unique(
    ar: OutputSlot,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
) -> Any:
    values, first, inverse, counts = L.unique(ar, axis)
    if return_inverse and axis is None:
        inverse = reshape(inverse, sizes_of(ar))
    wanted = [
        each for each, flag in ((first, return_index), (inverse, return_inverse), (counts, return_counts)) if flag
    ]
    return (values, *wanted) if wanted else values


@implements("isin")
def _isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    network = network_of([element, test_elements])
    found = np.any(np.equal(as_slot(element, network)[..., None], ravel(as_slot(test_elements, network))), -1)
    return ~found if invert else found


@implements("searchsorted")
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    require(side in ("left", "right"), f"`side` is 'left' or 'right', not {side!r:.80}")
    a, v = promoted_slots(a, v)
    require(a.ndim == 1, f"the sorted tensor is {a.info}, but must be a vector")
    v = v[..., None]
    # NaN sorts last.
    before = (a < v) | (np.isnan(v) & ~np.isnan(a)) if side == "left" else (a <= v) | np.isnan(v)
    return np.sum(before, -1)
