"""Converts LSTMs and RNNs: float, hybrid and integer. Their variable tensors carry state from run to run."""

from collections.abc import Iterable, Sequence
from typing import Any

from netwright import layers as L
from netwright.core import DataType, OutputSlot, Quantization, Requantization, require
from netwright.formats.tflite.reading.hybrid import real_weights
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.schema import ACTIVATIONS, CLAMPS
from netwright.formats.tflite.tensors import quantization_of

_INT16_GATE_INTERMEDIATES = 5


def _activation(node: Node) -> L.ActivationDescriptor | str | None:
    function = node.choice("fused_activation_function", ACTIVATIONS)
    if function in CLAMPS:
        low, high = CLAMPS[function]
        return L.ActivationDescriptor(function=L.ActivationFunction.BOUNDED_RELU, alpha=low, beta=high)
    return None if function == "NONE" else function.lower()


def _weights(node: Node, indices: Iterable[int]) -> list[Any]:
    slots = [slot if slot is not None and slot.info.size != 0 else None for slot in map(node.optional, indices)]
    return [None if slot is None else real_weights(slot) for slot in slots] if _is_hybrid(node) else slots


def _is_hybrid(node: Node) -> bool:
    is_float = node.input().info.data_type.is_float
    return is_float and any(slot is not None and slot.info.quantization for slot in node.sources)


def _direction(node: Node, weights: list[Any], auxiliary: Sequence[int], reverse: bool) -> dict[str, Any]:
    """Return one direction's input, its weights and the options that every cell takes.

    `auxiliary` is the position of a second input, then those of its weights. With weights it extends the input;
    without, it is what the backward direction reads.
    """
    input, (second, *more_weights) = node.input(), list(map(node.optional, auxiliary)) or [None]
    if second is not None and any(each is not None and each.info.size != 0 for each in more_weights):
        if _is_hybrid(node):
            node.refuse("quantized weights for an auxiliary input")
        input = L.concat([input, second], -1)
        weights = [
            None if a is None or b is None else L.concat([a, b], -1) for a, b in zip(weights, more_weights, strict=True)
        ]
    elif second is not None and reverse and second.info.size != 0:
        input = second
    rounding = "asymmetric" if node.option("asymmetric_quantize_inputs") else "symmetric"
    return {
        "input": input,
        "input_weights": weights,
        "time_major": bool(node.option("time_major", node.name == "LSTM")) and input.info.rank == 3,
        "reverse": reverse,
        "operand_quantization": rounding if _is_hybrid(node) else "none",
    }


def _state(node: Node, index: int, arguments: dict[str, Any]) -> OutputSlot:
    """Return a state as a matrix. Kernels ask only that a state has the right number of elements."""
    state, batch = node.input(index), arguments["input"].info.shape[arguments["time_major"]]
    return state if state.info.rank == 2 else L.reshape(state, (batch, -1))


def _write_state(node: Node, index: int, value: OutputSlot) -> None:
    stored = node.input(index).info
    node.write_variable(index, value if stored.rank == 2 else L.reshape(value, stored.shape))


def _merged(node: Node, forward: OutputSlot, backward: OutputSlot) -> list[OutputSlot]:
    return [L.concat([forward, backward], -1)] if node.option("merge_outputs") else [forward, backward]


def _rnn(node: Node, first: int, auxiliary: Sequence[int] = (), reverse: bool = False) -> OutputSlot:
    """Add one direction of an RNN, whose two weights, bias and state begin at input `first`."""
    if node.input().info.quantization:
        node.refuse("a quantized input")
    weights, recurrent_weights = _weights(node, (first, first + 1))
    arguments = _direction(node, [weights], auxiliary, reverse)
    (arguments["input_weights"],) = arguments["input_weights"]
    output, hidden = L.rnn(
        recurrent_weights=recurrent_weights,
        bias=node.input(first + 2),
        hidden=_state(node, first + 3, arguments),
        activation=_activation(node),
        **arguments,
    )
    _write_state(node, first + 3, hidden)
    return output


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: Node) -> OutputSlot:
    return _rnn(node, 1)


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(node: Node) -> list[OutputSlot]:
    return _merged(node, _rnn(node, 1, (9, 10)), _rnn(node, 5, (9, 11), reverse=True))


def _integer_options(node: Node, has_norm: bool, has_projection: bool) -> dict[str, Any]:
    """Return the scales inside an integer LSTM. The integer kernel takes tanh, whatever the options say."""
    if node.input().info.data_type is not DataType.INT8:
        node.refuse(f"an input of {node.input().info.data_type}")
    if len(node.operator.intermediates) != _INT16_GATE_INTERMEDIATES:
        node.refuse(f"{len(node.operator.intermediates)} intermediate tensors")
    *gates, hidden = map(quantization_of, node.operator.intermediates)
    if hidden and has_projection:
        # LiteRT subtracts this zero point and adds it back, which moves the values at which it saturates.
        hidden = Quantization(hidden.scale, -hidden.zero_point)
    scales = tuple(gate.scale if gate else 0.0 for gate in gates)
    return {"gate_scales": scales if has_norm else None, "hidden_quantization": hidden}


def _lstm(
    node: Node, first: int, states: int, norms: Iterable[int] = (), auxiliary: Sequence[int] = (), reverse: bool = False
) -> OutputSlot:
    """Add one direction of an LSTM, whose 17 weights and biases begin at input `first` and whose two states at
    `states`.
    """
    tensors, norm_weights = _weights(node, range(first, first + 17)), _weights(node, norms)
    has_vector = any(each is not None and each.info.rank == 1 for each in tensors[4:8])
    if node.option("diagonal_recurrent_tensors") or has_vector:
        node.refuse("diagonal recurrent weights")
    arguments = _direction(node, tensors[:4], auxiliary, reverse)
    if node.input().info.quantization:
        arguments |= _integer_options(node, any(each is not None for each in norm_weights), tensors[15] is not None)
    else:
        activation = _activation(node) or node.refuse("no activation, where LiteRT departs from the definition")
        arguments |= {"cell_activation": activation, "hidden_activation": activation}
    output, hidden, cell = L.lstm(
        recurrent_weights=tensors[4:8],
        peephole_weights=tensors[8:11],
        biases=tensors[11:15],
        projection_weights=tensors[15],
        projection_bias=tensors[16],
        layer_norm_weights=norm_weights or None,
        hidden=_state(node, states, arguments),
        cell=_state(node, states + 1, arguments),
        cell_clip=node.option("cell_clip") or None,
        projection_clip=node.option("proj_clip") or None,
        **arguments,
    )
    _write_state(node, states, hidden)
    _write_state(node, states + 1, cell)
    return output


def _basic_lstm(node: Node) -> Sequence[OutputSlot]:
    """Convert an LSTM with the basic kernel.

    One matrix covers the input and the hidden state, and stacks the gates (input, cell, forget, output).
    """
    input, hidden, weights, cell = (node.input(index) for index in (0, 1, 2, 4))
    require(input.info.rank == weights.info.rank == 2, "its input and its weights must have rank 2")
    if node.option("cell_clip") or node.option("proj_clip") or _activation(node) != "tanh":
        node.refuse("the basic kernel and clipping, or an activation other than tanh")

    def by_gate(slot: OutputSlot) -> list[OutputSlot]:
        admit, candidate, forget, output = L.split(slot, 4, 0)
        return [admit, forget, candidate, output]

    bias = node.bias(3, input, weights)
    to_input, to_hidden = L.split(weights, (input.info.shape[1], hidden.info.shape[-1]), 1)
    results = L.lstm_cell(
        input, by_gate(to_input), by_gate(to_hidden), None if bias is None else by_gate(bias), hidden=hidden, cell=cell
    )
    for index, value in zip((1, 4), results, strict=True):
        if (tensor := node.operator.inputs[index]) and tensor.is_variable:
            node.write_variable(index, value)
    # The last two outputs are the kernel's scratch space: the joined inputs, and the sums of the gates.
    joined = L.concat([input, hidden], 1)
    requantize = Requantization(Quantization(2**-12), DataType.INT16) if input.info.quantization else None
    return [*results, joined, L.fully_connected(joined, weights, bias, requantize=requantize)]


@converts("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(node: Node) -> Sequence[OutputSlot]:
    if node.choice("kernel_type", ("full", "basic")) == "basic":
        return _basic_lstm(node)
    return [_lstm(node, 1, 18, norms=range(20, 24))]


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(node: Node) -> list[OutputSlot]:
    forward = _lstm(node, 1, 35, auxiliary=range(39, 44))
    return _merged(node, forward, _lstm(node, 18, 37, auxiliary=(39, *range(44, 48)), reverse=True))
