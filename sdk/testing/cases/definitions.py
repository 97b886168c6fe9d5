"""What the cases of several families share: slow, literal definitions, and awkward values."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from netwright.core import Array, DataType, Quantization, Requantization

OTHER_FLOATS = (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT64)
Pads = Sequence[tuple[int, int]]


def floats(*values: Any) -> Array:
    return np.array(values, np.float32)


def gives(*outputs: Any) -> Callable[..., list[Array]]:
    """An `expected` of literal numbers: one argument for each output."""
    return lambda *_: [np.asarray(output) for output in outputs]


def each_element(formula: Callable[..., Any]) -> Callable[..., Array]:
    """An `expected` that applies `formula` to Python numbers, after broadcasting."""

    def expected(*inputs: Array) -> Array:
        arrays = np.broadcast_arrays(*inputs)
        results = [formula(*numbers) for numbers in zip(*(array.ravel().tolist() for array in arrays), strict=True)]
        return np.array(results).reshape(arrays[0].shape)

    return expected


def rescaled(scale: float, zero_point: int = 0, **options: Any) -> Requantization:
    return Requantization(Quantization(scale, zero_point), **options)


def line(spatial_rank: int, *values: float) -> Array:
    """One channels-last image of one channel, with `values` along its last spatial axis."""
    return floats(*values).reshape(*[1] * spatial_rank, -1, 1)


def to_nchw(array: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, -1, 1))


def windows(
    counts: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> Iterator[tuple[Any, dict[Any, Any]]]:
    """Each output position, with the input position (perhaps outside the data) of each kernel position."""
    for at in itertools.product(*map(range, counts)):
        starts = [index * stride - before for index, stride, (before, _) in zip(at, strides, pads, strict=True)]
        taps = itertools.product(*map(range, kernel))
        yield at, {tap: tuple(s + t * d for s, t, d in zip(starts, tap, dilations, strict=True)) for tap in taps}


def is_inside(position: Sequence[int], sizes: Sequence[int]) -> bool:
    return all(0 <= index < size for index, size in zip(position, sizes, strict=True))
