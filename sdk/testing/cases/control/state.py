"""Defines the cases for variables, on a model's first run."""

from collections.abc import Iterator

from netwright.core import OutputSlot
from netwright.layers import read_state, write_state
from netwright.testing.cases.case import Case, normal, quantized


def _first_run(x: OutputSlot) -> OutputSlot:
    state = read_state(x, "last")
    write_state(state, x)
    return state


def cases() -> Iterator[Case]:
    yield Case("state_starts_initial", [normal(2, 3)], _first_run, lambda x: x)
    yield Case("state_quantized", [quantized([5, -7], 0.5, 3)], _first_run, lambda x: x)
