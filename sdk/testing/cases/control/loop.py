"""Defines the cases for counted loops, while loops and scans."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array, OutputSlot
from netwright.testing.cases.case import Case, normal


def _doubling(x: OutputSlot, count: OutputSlot) -> Any:
    return L.loop(lambda i, value, x: (np.array(True), value * 2 + x, value, i), [x], [x], trip_count=count)


def _doubled(x: Array, count: Array) -> list[Array]:
    history = np.stack([x * (2 ** (i + 1) - 1) for i in range(count + 1)])
    return [history[-1], history[:-1], np.arange(count.item())]


def _growing(x: OutputSlot, limit: OutputSlot) -> Any:
    return L.while_loop(
        lambda i, rows, limit: L.less(i, limit),
        lambda i, rows, limit: (i + 1, L.concat([rows, rows], 0)),
        [0, x],
        [limit],
    )


def _running_sum(x: OutputSlot, **options: Any) -> Any:
    return L.scan(lambda total, row: (total + row,) * 2, [np.zeros(1, np.float32)], [x], **options)


def cases() -> Iterator[Case]:
    x = normal(2, 3)
    for count in (0, 3):
        yield Case(f"loop_{count}_times", [x, np.array(count)], _doubling, _doubled)
        yield Case(
            f"while_growing_{count}_times", [x, np.array(count)], _growing, lambda x, n: (n, np.tile(x, (2**n, 1)))
        )
    yield Case("scan_rows", [x], _running_sum, lambda x: (x.sum(0), x.cumsum(0)))
    yield Case(
        "scan_columns_backwards",
        [x],
        lambda x: _running_sum(x, axes=1, reversed_sequences=[0], result_axes=-1, reversed_results=[0]),
        lambda x: (x.sum(1), x[:, ::-1].cumsum(1)[:, ::-1]),
    )
