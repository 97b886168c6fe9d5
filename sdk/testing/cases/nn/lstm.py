"""Defines the cases for float and integer LSTMs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array, ConstTensor, OutputSlot, Quantization
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.nn.rnn import ACTIVATIONS, WALKS, gate, walked

_UNITS = 4
_OPEN = 1 / (1 + np.exp(-8))


def _weights(size: int = _UNITS) -> list[list[Any]]:
    shapes = (_UNITS, 2), (_UNITS, size), (_UNITS,)
    return [[normal(*shape, seed=seed) / 2 for seed in range(4)] for shape in shapes]


def _defined(weights: list[list[Any]], options: dict[str, Any], x: Array, *states: Array) -> list[Array]:
    def step(times: Any, x: Array, hidden: Array, cell: Array) -> list[Array]:
        def value(index: int, cell: Array) -> Array:
            to_input, to_hidden, bias = (each[index] for each in weights)
            total = times(to_input, x) + times(to_hidden, hidden)
            if index != 2 and "peephole_weights" in options:
                total += options["peephole_weights"][min(index, 2)] * cell
            if "layer_norm_weights" in options:
                total = (total - total.mean()) / total.std() * options["layer_norm_weights"][index]
            kind = ("cell_activation", "tanh") if index == 2 else ("gate_activation", "sigmoid")
            return gate(options, *kind, total + bias)

        admit = 1 - value(1, cell) if weights[0][0] is None else value(0, cell)
        bound = options.get("cell_clip", np.inf)
        cell = np.clip(value(1, cell) * cell + admit * value(2, cell), -bound, bound)
        hidden = value(3, cell) * ACTIVATIONS[options.get("hidden_activation", "tanh")](cell)
        if "projection_weights" in options:
            bound = options["projection_clip"]
            hidden = np.clip(options["projection_weights"] @ hidden + options["projection_bias"], -bound, bound)
        return [hidden, cell]

    return walked(step, x, list(states), options)


def _case(name: str, weights: list[list[Any]], **options: Any) -> Case:
    return Case(
        f"lstm_{name}",
        [normal(3, 3, 2), normal(3, weights[1][3].shape[1]), normal(3, _UNITS, seed=1)],
        lambda x, hidden, cell: L.lstm(x, *weights, hidden=hidden, cell=cell, **options),
        lambda *inputs: _defined(weights, options, *inputs),
    )


def _saturated(name: str, dtype: Any, zero: int, **options: Any) -> Case:
    """Make a case whose biases drive every gate to its limit of 8: the cell gains almost 1, and gives tanh(cell)."""
    matrix, bias = quantized(np.full((2, 2), zero), 0.01, zero, dtype), quantized([2**30] * 2, 0.01 / 128, 0, np.int32)

    def build(x: OutputSlot, hidden: OutputSlot, cell: OutputSlot) -> Any:
        return L.lstm_cell(x, [matrix] * 4, [matrix] * 4, [bias] * 4, hidden=hidden, cell=cell, **options)

    narrow = quantized([[3, 90]], 1 / 128, zero, dtype)
    return Case(
        f"lstm_cell_{name}",
        [narrow, narrow, quantized([[0, -1024]], 2**-11, 0, np.int16)],
        build,
        lambda x, hidden, cell: [
            (np.round(np.tanh(cell / 2048 + 1) * 128) + zero).astype(dtype),
            (np.round(_OPEN * cell) + np.round(_OPEN * 2048)).astype(np.int16),
        ],
    )


def cases() -> Iterator[Case]:
    for name, options in WALKS.items():
        yield _case(name, _weights(), **options)
    yield _case("cifg", [[None, *each[1:]] for each in _weights()], cell_clip=0.5)
    yield _case("activations", _weights(), gate_activation="softsign", cell_activation="sigmoid")
    yield _case(
        "peephole_norm_projection",
        _weights(3),
        peephole_weights=list(normal(3, _UNITS)),
        layer_norm_weights=list(normal(4, _UNITS)),
        projection_weights=normal(3, _UNITS),
        projection_bias=normal(3),
        projection_clip=0.6,
        hidden_activation="softsign",
    )
    yield Case(
        "lstm_cell_stacked_weights",
        [normal(3, 2)],
        lambda x: L.lstm_cell(x, *map(np.concatenate, _weights())),
        lambda x: _defined(_weights(), {}, x[:, np.newaxis], *np.zeros((2, 3, _UNITS), np.float32))[1:],
    )
    yield _saturated("uint8", np.uint8, 128)
    yield _saturated("int8", np.int8, 0)
    yield _saturated(
        "int8_norm",
        np.int8,
        0,
        layer_norm_weights=[ConstTensor(np.ones(2, np.int16), Quantization(2**-10))] * 4,
        gate_scales=(0.001,) * 4,
        hidden_quantization=Quantization(1 / 128),
    )
