"""Defines the cases for running totals."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import floats, gives, rescaled

_Fold = Callable[[Array], float]
_DEFINITIONS: dict[Callable[..., Any], _Fold] = {
    L.cumulative_sum: math.fsum,
    L.cumulative_product: math.prod,
    L.cumulative_log_sum_exp: lambda values: math.log(sum(map(math.exp, values))) if len(values) else -math.inf,
}


def _along_rows(x: Array, fold: _Fold, exclusive: bool, reverse: bool) -> Array:
    def run(row: Array, at: int) -> Array:
        return row[at + exclusive :] if reverse else row[: at + 1 - exclusive]

    return np.array([[fold(run(row, at)) for at in range(len(row))] for row in x])


def cases() -> Iterator[Case]:
    for (build, fold), exclusive, reverse in product(_DEFINITIONS.items(), (False, True), (False, True)):
        yield Case(
            build.__name__ + "_exclusive" * exclusive + "_reverse" * reverse,
            [normal(2, 5)],
            partial(build, axis=-1, exclusive=exclusive, reverse=reverse),
            partial(_along_rows, fold=fold, exclusive=exclusive, reverse=reverse),
        )
    table = np.array([[1, 2], [2**60, 4]])
    yield Case("cumulative_sum_int64", [table], L.cumulative_sum, gives([[1, 2], [2**60 + 1, 6]]))
    yield Case(
        "cumulative_sum_computed_axis",
        [table, np.array(-1)],
        L.cumulative_sum,
        gives([[1, 3], [2**60, 2**60 + 4]]),
    )
    yield Case(
        "cumulative_sum_empty", [normal(0, 2)], partial(L.cumulative_sum, exclusive=True), gives(np.zeros((0, 2)))
    )
    yield Case(
        "cumulative_sum_quantized",
        [quantized([3, 5], 0.5, 1)],
        partial(L.cumulative_sum, requantize=rescaled(1)),
        gives([1, 3]),
    )
    inf, nan = math.inf, math.nan
    extremes = [floats(-inf, -inf, 1000, 1000, inf, inf, nan)]
    totals = gives([-inf, -inf, 1000, 1000 + math.log(2), inf, inf, nan])
    yield Case("cumulative_log_sum_exp_extremes", extremes, L.cumulative_log_sum_exp, totals)
