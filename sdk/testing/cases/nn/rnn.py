"""Defines the cases for Rnn and Gru, with the definitions that those for Lstm share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array
from netwright.testing.cases.case import Case, normal


def _as_rounded(row: Array, mode: str) -> Array:
    if mode == "none" or not row.any():
        return row
    span = max(row.max(), 0) - min(row.min(), 0)
    step = np.abs(row).max() / 127 if mode == "symmetric" else span / 255
    return np.asarray(np.round(row / step) * step)


def walked(step: Callable[..., Any], x: Array, states: list[Array], options: dict[str, Any]) -> list[Array]:
    """Run a cell on one sequence at a time. `step(times, x, *states)` is given its product of a matrix and a vector."""

    def times(matrix: Array, row: Array) -> Array:
        return np.asarray(matrix @ _as_rounded(row, options.get("operand_quantization", "none")))

    batch = x.swapaxes(0, 1) if options.get("time_major") else x
    output, states = np.zeros((*batch.shape[:2], states[0].shape[1]), np.float32), [each.copy() for each in states]
    for row, length in enumerate(options.get("sequence_lengths", [batch.shape[1]] * len(batch))):
        for time in range(length)[:: -1 if options.get("reverse") else 1]:
            for state, value in zip(states, step(times, batch[row, time], *(s[row] for s in states)), strict=True):
                state[row] = value
            output[row, time] = states[0][row]
    return [output.swapaxes(0, 1) if options.get("time_major") else output, *states]


WALKS: dict[str, dict[str, Any]] = {
    "plain": {},
    "backwards": {"time_major": True, "reverse": True, "sequence_lengths": [3, 0, 2], "gate_clip": 0.7},
    "symmetric": {"operand_quantization": "symmetric"},
    "asymmetric": {"operand_quantization": "asymmetric"},
}
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "softsign": lambda x: x / (1 + np.abs(x)),
}


def gate(options: dict[str, Any], key: str, usual: str, total: Array) -> Array:
    """Clip a gate's sum, and apply the activation that `options` has under `key`, or else the `usual` one."""
    bound = options.get("gate_clip", np.inf)
    return ACTIVATIONS[options.get(key, usual)](np.clip(total, -bound, bound))


def _case(name: str, is_gated: bool, options: dict[str, Any]) -> Case:
    rows = 15 if is_gated else 5
    weights, recurrent, bias, second_bias = normal(rows, 2), normal(rows, 5) / 2, normal(rows), normal(rows, seed=1)

    def step(times: Any, x: Array, hidden: Array) -> list[Array]:
        first, second = times(weights, x) + bias, times(recurrent, hidden) + second_bias
        if not is_gated:
            return [gate(options, "activation", "tanh", first + second)]
        update, reset = np.split(gate(options, "gate_activation", "sigmoid", (first + second)[:10]), 2)
        late = times(recurrent[10:], reset * hidden) + second_bias[10:]
        total = first[10:] + (reset * second[10:] if options.get("linear_before_reset") else late)
        return [(1 - update) * gate(options, "activation", "tanh", total) + update * hidden]

    build: Callable[..., Any] = L.gru if is_gated else L.rnn
    return Case(
        name,
        [normal(3, 3, 2), normal(3, 5)],
        lambda x, hidden: build(x, weights, recurrent, bias, second_bias, hidden=hidden, **options),
        lambda x, hidden: walked(step, x, [hidden], options),
    )


def cases() -> Iterator[Case]:
    for name, options in {**WALKS, "softsign": {"activation": "softsign"}}.items():
        yield _case(f"rnn_{name}", False, options)
        yield _case(f"gru_{name}", True, options)
    yield _case("gru_linear_before_reset", True, {"linear_before_reset": True, "gate_activation": "softsign"})
