"""Defines the cases for pooling, in each rank and layout."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import (
    OTHER_FLOATS,
    Pads,
    floats,
    gives,
    in_both_layouts,
    is_inside,
    line,
    rescaled,
    to_nchw,
    windows,
)

# The builder's options, and the padding and output size that they come to, for a 3x2 window on a 6x7 image.
_GEOMETRIES: dict[str, tuple[dict[str, Any], Pads, tuple[int, int]]] = {
    "tiled": ({}, [(0, 0), (0, 0)], (2, 3)),
    "asymmetric": ({"strides": (1, 2), "padding": [(0, 2), (1, 0)]}, [(0, 2), (1, 0)], (6, 4)),
    "dilated": ({"strides": (1, 1), "dilations": (2, 3), "padding": 1}, [(1, 1), (1, 1)], (4, 6)),
    "same": ({"strides": (2, 2), "padding": "same"}, [(0, 1), (0, 1)], (3, 4)),
    "same_lower": ({"strides": (2, 2), "padding": "same_lower"}, [(1, 0), (1, 0)], (3, 4)),
    "ceil": ({"strides": (2, 2), "padding": (1, 0), "ceil_mode": True}, [(1, 1), (0, 0)], (4, 4)),
    "ceil_drops_last": ({"strides": (4, 4), "padding": 1, "ceil_mode": True}, [(1, 1), (1, 1)], (2, 2)),
    "window_in_padding": ({"strides": (2, 2), "padding": [(3, 0), (2, 0)]}, [(3, 0), (2, 0)], (4, 4)),
}
_WINDOW = (3, 2)
# The same for a row of 9 and for a 5x4x6 volume.
_OTHER_RANKS: dict[str, tuple[dict[str, Any], Pads, tuple[int, ...]]] = {
    "1d": (
        {"window": (3,), "strides": (2,), "dilations": (2,), "padding": [(1, 0)], "ceil_mode": True},
        [(1, 0)],
        (4,),
    ),
    "3d": (
        {"window": (2, 3, 2), "strides": (2, 1, 3), "dilations": (1, 1, 2), "padding": (0, 1, 1), "ceil_mode": True},
        [(0, 0), (1, 1), (1, 1)],
        (3, 4, 3),
    ),
}


def _pooled(x: Array, algorithm: str, geometry: str, count_padding: bool = False) -> Array:
    options, pads, counts = {**_GEOMETRIES, **_OTHER_RANKS}[geometry]
    window, dilations = options.get("window", _WINDOW), options.get("dilations", (1,) * len(counts))
    sizes, result = x.shape[1:-1], np.zeros((len(x), *counts, x.shape[-1]))
    padded_ends = [size + after for size, (_, after) in zip(sizes, pads, strict=True)]
    for at, taps in windows(counts, window, options.get("strides", window), dilations, pads):
        seen = np.array([x[:, *position] for position in taps.values() if is_inside(position, sizes)], float)
        divisor = sum(all(np.less(position, padded_ends)) for position in taps.values()) if count_padding else len(seen)
        if len(seen):
            results = {"max": seen.max(0), "average": seen.sum(0) / divisor, "l2": ((seen**2).sum(0) / divisor) ** 0.5}
            result[:, *at] = results[algorithm]
    return result


def _image_cases(x: Array, algorithm: str, geometry: str, count_padding: bool) -> Iterator[Case]:
    name = f"{algorithm}_pooling2d_{geometry}" + "_counting_padding" * count_padding
    options = {"window": _WINDOW, "count_padding": count_padding, **_GEOMETRIES[geometry][0]}
    build = partial(L.pooling2d, algorithm=algorithm, **options)
    return in_both_layouts(name, x, build, partial(_pooled, x, algorithm, geometry, count_padding))


_row = partial(line, 2)


def _other_ranks(*sizes: int) -> Iterator[Case]:
    x, rank = normal(2, *sizes, 3) - 1, len(sizes)
    geometry, pool = f"{rank}d", getattr(L, f"pooling{rank}d")
    for algorithm in L.PoolingAlgorithm:
        build = partial(getattr(L, f"{algorithm}_pooling{geometry}"), **_OTHER_RANKS[geometry][0])
        yield Case(f"{algorithm}_pooling{geometry}", [x], build, gives(_pooled(x, algorithm, geometry)))
        nchw, expected = partial(build, layout="NCHW", count_padding=True), _pooled(x, algorithm, geometry, True)
        yield Case(f"{algorithm}_pooling{geometry}_nchw", [to_nchw(x)], nchw, gives(to_nchw(expected)))
    whole = partial(pool, algorithm="average", window=4, padding="same", requantize=rescaled(0.25, 1))
    yield Case(f"pooling{geometry}_quantized", [quantized(line(rank, 3, 6, 9), 0.5)], whole, gives(line(rank, 13)))


def _with_indices() -> Iterator[Case]:
    pool = L.max_pooling_with_indices
    ties = partial(pool, window=2, padding=[(2, 1)])
    expected = gives(line(1, 0, -4, math.nan, -math.inf), line(1, -1, 0, 3, 4))
    yield Case("max_pooling_with_indices", [line(1, -4, -4, 1, math.nan, -math.inf)], ties, expected)
    images = floats([[[1, 9, 2], [3, 4, 8]], [[7, 0, 0], [0, 0, 5]]])
    columns = partial(pool, window=2, ceil_mode=True, column_major=True, layout="NCHW")
    expected = gives([[[[9, 8]], [[7, 5]]]], [[[[2, 5]], [[6, 11]]]])
    yield Case("max_pooling_with_indices_column_major", [images], columns, expected)
    dilated = partial(pool, window=2, strides=1, dilations=2, requantize=rescaled(0.25))
    expected = gives(line(1, 6, 14), line(1, 0, 3))
    yield Case("max_pooling_with_indices_quantized", [quantized(line(1, 3, 6, 2, 7), 0.5)], dilated, expected)


def cases() -> Iterator[Case]:
    yield from _other_ranks(9)
    yield from _other_ranks(5, 4, 6)
    yield from _with_indices()
    x = normal(2, 6, 7, 3) - 1  # mostly negative, so that a maximum would show any padding
    for geometry in _GEOMETRIES:
        for algorithm, count_padding in (("max", False), ("average", False), ("average", True)):
            yield from _image_cases(x, algorithm, geometry, count_padding)
    yield from _image_cases(x, "l2", "window_in_padding", False)
    yield from _image_cases(x, "l2", "ceil", True)
    l2, expected = partial(L.l2_pooling2d, window=_WINDOW), partial(_pooled, algorithm="l2", geometry="tiled")
    for kind in OTHER_FLOATS:
        yield Case(f"l2_pooling2d_{kind}", [x.astype(kind.numpy)], l2, expected)
    yield Case("l2_pooling2d_empty", [x[:0]], l2, expected)

    row, triples = _row(3, 6, 9), partial(L.average_pooling2d, window=(1, 3), strides=1, padding=(0, 1))
    yield Case("average_pooling2d_exclude", [row], triples, gives(_row(4.5, 6, 7.5)))
    yield Case("average_pooling2d_ignore_value", [row], partial(triples, count_padding=True), gives(_row(3, 6, 5)))
    yield Case("average_pooling2d_quantized", [quantized(row, 0.5)], triples, gives(_row(5, 6, 8)))
    requantized = partial(triples, count_padding=True, requantize=rescaled(0.25, 1))
    yield Case("average_pooling2d_requantized", [quantized(row + 4, 0.5, 4)], requantized, gives(_row(7, 13, 11)))

    inf, nan = math.inf, math.nan
    pairs, extremes = partial(L.max_pooling2d, window=(1, 2), padding="same"), _row(nan, 1, 1, nan, 1, inf, -inf)
    yield Case("max_pooling2d_extremes", [extremes], pairs, gives(_row(nan, nan, inf, -inf)))
    yield Case("max_pooling2d_int8", [_row(-3, -5, -128).astype(np.int8)], pairs, gives(_row(-3, -128)))
    yield Case("max_pooling2d_quantized", [quantized(_row(-3, -5, -9), 0.1, 4)], pairs, gives(_row(-3, -9)))
    past_the_end = partial(L.max_pooling2d, window=1, padding=[(0, 0), (0, 2)])
    yield Case("max_pooling2d_drops_last", [row], past_the_end, gives(_row(3, 6, 9, 0)))

    yield Case("global_average_pooling2d", [x], L.global_average_pooling2d, lambda x: x.sum((1, 2)) / 42)
    nchw = partial(L.global_average_pooling2d, keep_dims=True, layout="NCHW")
    yield Case("global_average_pooling2d_nchw", [x], nchw, lambda x: x.sum((2, 3), keepdims=True) / 21)
