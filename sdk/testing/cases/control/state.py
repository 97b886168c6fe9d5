"""Defines the cases for variables, on a model's first run."""

from collections.abc import Iterator

import numpy as np

from netwright.core import OutputSlot
from netwright.layers import ReadStateDescriptor, apply, concat, read_state, write_state
from netwright.testing.cases.case import Case, normal, quantized


def _first_run(x: OutputSlot) -> OutputSlot:
    state = read_state(x, "last")
    write_state(state, x)
    return state


def _first_run_of_growing(x: OutputSlot, new: OutputSlot) -> OutputSlot:
    state = read_state(x, "rows", growing={-2: "past"})
    write_state(state, rows := concat([state, new], axis=-2))
    return rows


def _first_run_at_one_size(x: OutputSlot) -> OutputSlot:
    state = apply(ReadStateDescriptor(variable="rows", growing_axis=0, growing_size="past", bound_size=2), x)
    write_state(state, x)
    return state


def cases() -> Iterator[Case]:
    yield Case("state_starts_initial", [normal(2, 3)], _first_run, lambda x: x)
    yield Case("state_grows", [normal(2, 1, 3), normal(2, 4, 3)], _first_run_of_growing, lambda *x: np.hstack(x))
    yield Case("state_grows_specialized", [normal(2, 3)], _first_run_at_one_size, lambda x: x)
    yield Case("state_quantized", [quantized([5, -7], 0.5, 3)], _first_run, lambda x: x)
