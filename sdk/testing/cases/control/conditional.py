"""Defines the cases for If, with each branch taken."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.testing.cases.case import Case, normal, quantized


def _two_outputs(x: OutputSlot, y: OutputSlot, condition: OutputSlot) -> Any:
    return L.if_else(condition, lambda a, b: (a + b, a), lambda a, b: (a * 2, b - a), [x, y])


def _nested(x: OutputSlot, outer: OutputSlot, inner: OutputSlot) -> Any:
    def choose(x: OutputSlot, condition: OutputSlot) -> Any:
        return L.if_else(condition, L.relu, L.negative, [x])

    return L.if_else(outer, choose, lambda x, _: x + 1, [x, inner])


def _different_sizes(x: OutputSlot, condition: OutputSlot) -> Any:
    (chosen,) = L.if_else(condition, lambda x: L.concat([x, x], 0), lambda x: x, [x])
    return chosen * 2


def _passed_on(x: OutputSlot, condition: OutputSlot) -> Any:
    return L.if_else(condition, L.relu, lambda x: x, [x])


def cases() -> Iterator[Case]:
    x, y = normal(2, 3), normal(2, 3, seed=1)
    for holds in (True, False):
        condition, branch = np.array(holds), "then" if holds else "else"
        yield Case(f"if_{branch}", [x, y, condition], _two_outputs, lambda a, b, c: (a + b, a) if c else (a * 2, b - a))
        yield Case(
            f"if_different_sizes_{branch}", [x, condition], _different_sizes, lambda x, c: 2 * np.vstack([x] * (1 + c))
        )
        yield Case(
            f"if_quantized_{branch}",
            [quantized([-5, 2, 9], 0.5, 2), condition.reshape(1)],
            _passed_on,
            lambda x, c: np.maximum(x, 2) if c else x,
        )
    for branch, (outer, inner) in {"then_then": (1, 1), "then_else": (1, 0), "else": (0, 1)}.items():
        yield Case(
            f"if_nested_{branch}",
            [x, np.array(outer, bool), np.array(inner, bool)],
            _nested,
            lambda x, outer, inner: (np.maximum(x, 0) if inner else -x) if outer else x + 1,
        )
