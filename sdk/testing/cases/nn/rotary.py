"""Defines the cases for rotary embeddings, as products of complex numbers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright.core import Array
from netwright.layers import rotary_embedding
from netwright.testing.cases.case import Case, integers, normal


def _rotated(
    x: Array, positions: Array | None = None, *, base: float = 1e4, size: int = 8, interleaved: bool = False
) -> Array:
    first, second = (np.s_[0:size:2], np.s_[1:size:2]) if interleaved else (np.s_[: size // 2], np.s_[size // 2 : size])
    places = np.arange(x.shape[2])[None] if positions is None else positions
    turns = np.exp(1j * places[:, None, :, None] * base ** (-2 * np.arange(size // 2) / size))
    pairs, result = (x[..., first] + 1j * x[..., second]) * turns, x.astype(float)
    result[..., first], result[..., second] = pairs.real, pairs.imag
    return result


def _case(name: str, *inputs: Array, **options: Any) -> Case:
    build, expected = partial(rotary_embedding, **options), partial(_rotated, **options)
    return Case(f"rotary_embedding_{name}", inputs, build, expected, symbolic=False)


def cases() -> Iterator[Case]:
    yield _case("halves", normal(2, 3, 5, 8))
    yield _case("interleaved_part", normal(2, 3, 5, 8), integers(2, 5, low=0), base=50, size=4, interleaved=True)
