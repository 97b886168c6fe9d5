"""Writes RNN, GRU and LSTM. The variants that ONNX lacks are refused here, and decomposed into loops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.activation import OPERATORS
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.layers.nn.lstm import gates_of
from netwright.layers.nn.recurrent import TANH

_F = L.ActivationFunction
_PLAIN = _F.RELU, _F.SIGMOID, _F.SOFTSIGN, _F.SOFT_RELU, _F.LEAKY_RELU, _F.THRESHOLDED_RELU, _F.ELU, _F.HARD_SIGMOID
"""The activations that go by the names of their operators."""
_ACTIVATIONS = {each: (name, len(options)) for each, (name, _, options) in OPERATORS.items() if each in _PLAIN}
"""Each name, with how many of alpha and beta it takes from the node's lists."""
_ACTIVATIONS |= {_F.LINEAR: ("Affine", 2), _F.TANH: ("ScaledTanh", 2)}


def _activation_attributes(activations: Sequence[L.ActivationDescriptor]) -> dict[str, Any]:
    names: list[str] = []
    alphas: list[float] = []
    betas: list[float] = []
    for each in activations:
        if each.function not in _ACTIVATIONS:
            raise Refusal(f"ONNX's recurrent operators lack the activation {each.function}")
        name, count = ("Tanh", 0) if each == TANH else _ACTIVATIONS[each.function]
        names.append(name)
        alphas += [float(each.alpha)] * (count > 0)
        betas += [float(each.beta)] * (count > 1)
    return {"activations": names, "activation_alpha": alphas or None, "activation_beta": betas or None}


def _stacked(graph: Graph, parts: Sequence[Value | None], like: Value) -> Value | None:
    """Join the parts on their first axis, behind an axis of directions. A missing one is zeros as long as `like`."""
    if not any(parts):
        return None
    rows = like.info.shape[0]
    if not isinstance(rows, int):
        raise Refusal("ONNX's recurrent operators have a fixed number of units")
    filled = [part or graph.constant(np.zeros(rows), like.data_type) for part in parts]
    arrays = [part.constant for part in filled if part.constant is not None]
    if len(arrays) == len(filled):
        return graph.constant((np.concatenate(arrays) if len(arrays) > 1 else arrays[0])[np.newaxis])
    return graph.unsqueeze(graph.op("Concat", *filled, axis=0) if len(filled) > 1 else filled[0], [0])


def _recurrent(
    graph: Graph,
    op_type: str,
    cell: L.RecurrentDescriptor,
    activations: Sequence[L.ActivationDescriptor],
    input: Value,
    weights: Sequence[Value | None],
    lengths: Value | None,
    states: Sequence[Value | None],
    peepholes: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    """Write a recurrent operator, with time first as ONNX Runtime needs. `weights` are ONNX's W, R and B."""
    units = graph.output_infos[1].shape[1]
    if cell.operand_quantization is not L.OperandQuantization.NONE:
        raise Refusal(f"ONNX's {op_type} does not round its operands")
    if input.data_type is DataType.FLOAT64 or not isinstance(units, int) or 0 in input.info.shape:
        raise Refusal(f"ONNX Runtime's {op_type} needs float32, a fixed number of units and an input that is not empty")
    is_step, order = input.info.rank == 2, (0, 1, 2) if cell.time_major else (1, 0, 2)
    output, *last = graph.ops(
        op_type,
        graph.unsqueeze(input, [0]) if is_step else graph.transpose(input, order),
        *weights,
        lengths and graph.cast(lengths, DataType.INT32),
        *(state and graph.unsqueeze(state, [0]) for state in states),
        peepholes,
        outputs=1 + len(states),
        hidden_size=units,
        direction="reverse" if cell.reverse else None,
        clip=cell.gate_clip and float(cell.gate_clip),
        **_activation_attributes(activations),
        **attributes,
    )
    results = [graph.squeeze(output, [0, 1]) if is_step else graph.transpose(graph.squeeze(output, [1]), order)]
    for first, state in zip(states, last, strict=True):
        state = graph.squeeze(state, [0])
        if lengths and first:  # ONNX Runtime ends an empty sequence on a state of zeros
            state = graph.op("Where", graph.unsqueeze(graph.cast(lengths, DataType.BOOL), [1]), state, first)
        results.append(state)
    return results


@emits(L.RnnDescriptor, L.GruDescriptor)
def stacked_gates(
    graph: Graph,
    cell: L.RnnDescriptor | L.GruDescriptor,
    input: Value,
    input_weights: Value,
    recurrent_weights: Value,
    *optional: Value | None,
) -> list[Value]:
    *biases, hidden, lengths = optional
    groups: list[Sequence[Value | None]] = [[input_weights], [recurrent_weights], biases]
    weights = [_stacked(graph, parts, input_weights) for parts in groups]
    if isinstance(cell, L.RnnDescriptor):
        return _recurrent(graph, "RNN", cell, [cell.activation], input, weights, lengths, [hidden])
    activations, linear = [cell.gate_activation, cell.activation], int(cell.linear_before_reset)
    return _recurrent(graph, "GRU", cell, activations, input, weights, lengths, [hidden], linear_before_reset=linear)


@emits(L.LstmDescriptor)
def lstm(graph: Graph, descriptor: L.LstmDescriptor, input: Value, *optional: Value | None) -> list[Value]:
    hidden, cell, lengths, projection, _, *tensors = optional
    gates = gates_of(tensors)
    if input.stored or projection or descriptor.cell_clip or any(gate.norm_weights for gate in gates.values()):
        raise Refusal("ONNX's LSTM has no integer form, projection, cell clip or layer normalization")
    if "input" not in gates:
        raise Refusal("ONNX's LSTM derives the forget gate from the input gate, and not the other way round")
    # With `input_forget`, the forget gate's tensors are not read.
    ordered = [gates.get(name, gates["input"]) for name in ("input", "output", "forget", "cell")]
    input_weights, recurrent_weights, biases, peepholes, _ = zip(*ordered, strict=True)
    groups = input_weights, recurrent_weights, (*biases, None, None, None, None), peepholes[:3]
    *weights, peephole_weights = (_stacked(graph, parts, input_weights[0]) for parts in groups)
    activations = [descriptor.gate_activation, descriptor.cell_activation, descriptor.hidden_activation]
    operands = input, weights, lengths, [hidden, cell], peephole_weights
    return _recurrent(graph, "LSTM", descriptor, activations, *operands, input_forget=None if "forget" in gates else 1)
