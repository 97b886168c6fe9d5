"""Defines the cases for EmbeddingBag."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright.core import Array
from netwright.layers import embedding_bag
from netwright.testing.cases.case import Case, normal


def _bags(
    table: Array,
    starts: Array,
    ends: Array,
    indices: Array | None = None,
    weights: Array | None = None,
    *,
    operation: str,
) -> Array:
    rows = table if indices is None else table[indices]
    rows = rows if weights is None else (rows.T * weights).T
    return np.stack([getattr(np, operation)(rows[start:end], 0) for start, end in zip(starts, ends, strict=True)])


def _case(name: str, operation: str, *inputs: Array) -> Case:
    build, expected = partial(embedding_bag, operation=operation), partial(_bags, operation=operation)
    return Case(f"embedding_bag_{name}", inputs, build, expected)


def cases() -> Iterator[Case]:
    indices, starts, ends = np.array([4, 0, -1, 2, 2, 1]), np.array([0, 1, -3]), np.array([2, 5, 99])
    yield _case("weighted_sum", "sum", normal(5, 3), np.array([0, 2, 2]), np.array([2, 2, 6]), indices, normal(6))
    yield _case("mean", "mean", normal(5, 2, 3), starts, ends, indices)
    yield _case("max_of_ranges", "max", normal(5, 3), starts, ends)
    yield _case("min_of_numbers", "min", normal(5), starts, ends, indices)
