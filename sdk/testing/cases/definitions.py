"""Helps the cases of several families to state their inputs and their expected results."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from netwright.core import Array, DataType, Quantization, Requantization
from netwright.testing.cases.case import Case

OTHER_FLOATS = (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT64)
Pads = Sequence[tuple[int, int]]


def floats(*values: Any) -> Array:
    """Make a float32 array with an entry, or a row, for each argument."""
    return np.array(values, np.float32)


def gives(*outputs: Any) -> Callable[..., list[Array]]:
    """Make an `expected` of literal numbers: one argument for each output."""
    return lambda *_: [np.asarray(output) for output in outputs]


def each_element(formula: Callable[..., Any]) -> Callable[..., Array]:
    """Make an `expected` that applies `formula` to Python numbers, after broadcasting."""

    def expected(*inputs: Array) -> Array:
        arrays = np.broadcast_arrays(*inputs)
        results = [formula(*numbers) for numbers in zip(*(array.ravel().tolist() for array in arrays), strict=True)]
        return np.array(results).reshape(arrays[0].shape)

    return expected


def rescaled(scale: float, zero_point: int = 0, **options: Any) -> Requantization:
    """Make a builder's `requantize` with one scale."""
    return Requantization(Quantization(scale, zero_point), **options)


def line(spatial_rank: int, *values: float) -> Array:
    """One channels-last image of one channel, with `values` along its last spatial axis."""
    return floats(*values).reshape(*[1] * spatial_rank, -1, 1)


def to_nchw(array: Array) -> Array:
    """Move the channels from the last axis to the second."""
    return np.ascontiguousarray(np.moveaxis(array, -1, 1))


def in_both_layouts(name: str, x: Array, build: Callable[..., Any], expected: Callable[[], Array]) -> Iterator[Case]:
    """Yield a case on channels-last `x`, and the same as "NCHW". `expected()` gives the channels-last result."""
    yield Case(name, [x], build, lambda _: expected())
    yield Case(f"{name}_nchw", [to_nchw(x)], partial(build, layout="NCHW"), lambda _: to_nchw(expected()))


def windows(
    counts: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> Iterator[tuple[Any, dict[Any, Any]]]:
    """Each output position, with the input position (perhaps outside the data) of each kernel position."""
    for at in itertools.product(*map(range, counts)):
        starts = [index * stride - before for index, stride, (before, _) in zip(at, strides, pads, strict=True)]
        taps = itertools.product(*map(range, kernel))
        yield at, {tap: tuple(s + t * d for s, t, d in zip(starts, tap, dilations, strict=True)) for tap in taps}


def is_inside(position: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether a position lies in the data, rather than in its padding."""
    return all(0 <= index < size for index, size in zip(position, sizes, strict=True))
