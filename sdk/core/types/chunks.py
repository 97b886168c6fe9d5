"""Works through weights a piece at a time, since they may be mapped from a file that is larger than memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netwright.core.types.data_type import Array

_MOST_ELEMENTS = 1 << 18
# Elements that lie a multiple of this many bytes apart compete for a few sets of the cache, which hold about so many.
_CONFLICTING_STRIDE, _CACHE_WAYS = 1024, 8


def chunks(array: Array) -> Iterator[Array]:
    """Cut an array into views that hold its elements in C order. One shape is cut alike, whatever the strides."""
    if array.size <= _MOST_ELEMENTS:
        yield array
    elif rows := _MOST_ELEMENTS // (array.size // len(array)):
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from chunks(row)


def byte_chunks(array: Array) -> Iterator[memoryview]:
    """Yield an array's bytes in C order, a piece at a time."""
    for chunk in chunks(array):
        # Gathered in its own order first, so that transposing it stays within the cache.
        compact = chunk if chunk.flags.c_contiguous else chunk.copy("K")
        yield np.ascontiguousarray(compact).reshape(-1).view(np.uint8).data


def copy_into(target: Array, source: Array) -> None:
    """Copy to a dense array of the same shape. For transposed weights it is up to four times as fast as NumPy."""
    if not source.ndim or not source.strides[-1] or source.strides[-1] % _CONFLICTING_STRIDE:
        target[...] = source
        return
    for to, piece in zip(chunks(target), chunks(source), strict=True):
        for start in range(0, piece.shape[-1], _CACHE_WAYS):
            to[..., start : start + _CACHE_WAYS] = piece[..., start : start + _CACHE_WAYS]


def everywhere(test: Callable[..., Any], *arrays: Array) -> bool:
    """Whether an elementwise test holds throughout arrays of one shape. It stops soon after the first failure."""
    return all(np.all(test(*pieces)) for pieces in zip(*map(chunks, arrays), strict=True))
