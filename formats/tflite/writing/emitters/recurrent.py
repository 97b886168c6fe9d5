"""Writes an RNN or LSTM that keeps its own state as one operator. Any other variant is decomposed into a loop."""

from typing import Any

import numpy as np
import tflite

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import Array, DataType, Layer, OutputSlot, Quantization, TensorInfo
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.schema import ACTIVATIONS, CLAMPS
from netwright.formats.tflite.tensors import zeros
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant
from netwright.formats.tflite.writing.guards import check_rank, check_type, fixed_size, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.nn.lstm import GATES, gates_of
from netwright.layers.nn.recurrent import SIGMOID, as_activation

_GATE_SCALE, _BASIC_CELL_SCALE = 2.0**-12, 2.0**-11
_FUSED = {
    as_activation(None): "NONE",
    as_activation("relu"): "RELU",
    as_activation("tanh"): "TANH",
    **{
        L.ActivationDescriptor(function=L.ActivationFunction.BOUNDED_RELU, alpha=low, beta=high): name
        for name, (low, high) in CLAMPS.items()
        if name in ACTIVATIONS
    },
}


@emits(L.RnnDescriptor)
def rnn(graph: Graph, layer: Layer, descriptor: L.RnnDescriptor) -> None:
    state, options = _variable_tensor(layer, "hidden"), _fused_options(layer, descriptor, descriptor.activation)
    refuse_unless(layer.inputs["recurrent_bias"].source is None, "LiteRT's kernel has one bias; add the two")
    input, bias = _floats(graph, layer.source()), layer.inputs["bias"].source
    matrices = [_weights(graph, descriptor, layer.source(index)) for index in (1, 2)]
    offsets = _floats(graph, bias) if bias is not None else np.zeros(state.info.static_shape[1], np.float32)
    name = "RNN" if input.info.rank == 2 else "UNIDIRECTIONAL_SEQUENCE_RNN"
    graph.add(name, [input, *matrices, offsets, state], [layer.outputs[0]], **options)


@emits(L.LstmDescriptor)
def lstm(graph: Graph, layer: Layer, descriptor: L.LstmDescriptor) -> None:
    input, options = layer.source(), _fused_options(layer, descriptor, descriptor.cell_activation)
    if input.info.data_type is DataType.UINT8:
        _basic_lstm(graph, layer, options)
        return
    states = _variable_tensor(layer, "hidden"), _variable_tensor(layer, "cell")
    check_type(input, *FLOAT, quantized=(DataType.INT8,))
    projection, projection_bias, *tensors = layer.sources[4:]
    gates, is_integer = gates_of(tensors), input.info.quantization is not None
    usual = descriptor.gate_activation == SIGMOID and descriptor.cell_activation == descriptor.hidden_activation
    refuse_unless(usual and options["fused_activation_function"], "LiteRT's kernel lacks these activations")
    refuse_unless("forget" in gates, "LiteRT's kernel needs a forget gate")
    peepholes = {bool(each.peephole_weights) for name, each in gates.items() if name != "cell"}
    norms = {bool(each.norm_weights) for each in gates.values()}
    refuse_unless(len(peepholes) == len(norms) == 1, "LiteRT takes peepholes and normalization for all gates or none")

    def operand(slot: OutputSlot | None, *, is_weights: bool = False) -> Tensor | None:
        if slot is None or is_integer:
            return None if slot is None else graph.tensor(slot)
        return _weights(graph, descriptor, slot) if is_weights else _floats(graph, slot)

    zero = constant(np.zeros(states[1].info.static_shape[1], np.int32 if is_integer else np.float32))
    inputs = [graph.tensor(input), *(operand(slot, is_weights=True) for slot in (*tensors[:8], *tensors[12:15]))]
    inputs += [operand(gates[name].bias) or zero if name in gates else None for name in GATES]
    inputs += [operand(projection, is_weights=True), operand(projection_bias), *states, *map(operand, tensors[15:])]
    clips = {"cell_clip": descriptor.cell_clip or 0.0, "proj_clip": descriptor.projection_clip or 0.0}
    name = "LSTM" if input.info.rank == 2 else "UNIDIRECTIONAL_SEQUENCE_LSTM"
    operator = graph.add(name, inputs, [layer.outputs[0]], **options, **clips)
    if is_integer:
        refuse_unless(all(each.data is not None for each in inputs[1:18] if each), "its weights must be constant")
        operator.intermediates = _intermediates(descriptor, states[0].info, projection is not None)


def _intermediates(descriptor: L.LstmDescriptor, state: TensorInfo, has_projection: bool) -> list[Tensor]:
    """Make the empty tensors whose scales tell the integer kernel those of the gates and of the hidden state."""
    scales = [scale or _GATE_SCALE for scale in descriptor.gate_scales or (0.0,) * len(GATES)]
    hidden = descriptor.hidden_quantization or state.quantization
    assert hidden
    # With a projection, LiteRT takes the negative of the stated zero point; int8 may not hold that.
    stated = Quantization(hidden.scale, -hidden.zero_point if has_projection else hidden.zero_point)
    gates = [Tensor(TensorInfo((0,), DataType.INT16, Quantization(scale))) for scale in scales]
    return [*gates, Tensor(TensorInfo((0,), DataType.INT16, stated), type="INT8")]


def _basic_lstm(graph: Graph, layer: Layer, options: dict[str, Any]) -> None:
    """Write one step of a uint8 LSTM. One matrix covers the input and the hidden state, in a gate order of its own."""
    input, hidden, cell = (layer.source(name) for name in ("input", "hidden", "cell"))
    check_rank(input, 2, 2)
    refuse_unless(cell.info.quantization == Quantization(_BASIC_CELL_SCALE), "LiteRT's uint8 cell has the scale 2**-11")
    by_name, units = gates_of(layer.sources[6:]), fixed_size(cell, 1)
    gates = [by_name[name] for name in ("input", "cell", "forget", "output")]

    def values(slot: OutputSlot) -> Array:
        if (tensor := constant_value(slot)) is None:
            raise Refusal("the weights of a uint8 LSTM must be constant")
        return tensor.array

    matrix = np.block([[values(each.input_weights), values(each.recurrent_weights)] for each in gates])
    bias = np.concatenate([np.zeros(units, np.int32) if each.bias is None else values(each.bias) for each in gates])
    quantization, batch = gates[0].input_weights.info.quantization, input.info.shape[0]
    assert input.info.quantization
    steps = Quantization(input.info.quantization.scale * quantization.scale)
    # The kernel overwrites the states that it is given, so it gets copies.
    inputs = input, graph.copy(hidden), constant(matrix, quantization), constant(bias, steps), graph.copy(cell)
    joined = Tensor(input.info.with_shape((batch, matrix.shape[1])))
    sums = Tensor(TensorInfo((batch, len(bias)), DataType.INT16, Quantization(_GATE_SCALE)))
    graph.add("LSTM", inputs, [*layer.outputs[1:], joined, sums], **options, kernel_type=tflite.LSTMKernelType.BASIC)
    graph.bind(layer.outputs[0], layer.outputs[1])


def _fused_options(layer: Layer, cell: L.RecurrentDescriptor, activation: L.ActivationDescriptor) -> dict[str, Any]:
    """Return the options that all the recurrent operators share, or refuse a variant that they lack."""
    plain = not (cell.reverse or cell.gate_clip or layer.inputs["sequence_lengths"].source is not None)
    refuse_unless(plain, "LiteRT's kernel has no `reverse`, `gate_clip` or `sequence_lengths`; dequantize the layer")
    refuse_unless(activation in _FUSED, f"LiteRT's kernel lacks the activation {activation.function}")
    return {
        "fused_activation_function": ACTIVATIONS.index(_FUSED[activation]),
        "asymmetric_quantize_inputs": cell.operand_quantization is L.OperandQuantization.ASYMMETRIC,
    } | ({"time_major": cell.time_major} if layer.source().info.rank == 3 else {})


def _variable_tensor(layer: Layer, name: str) -> Tensor:
    """Make the variable tensor for a state, which begins as zeros and lasts from run to run, or refuse the state."""
    state, last = layer.inputs[name].source, layer.outputs[layer.descriptor.output_names().index(name)]
    if state is not None and isinstance(read := state.layer.descriptor, L.ReadStateDescriptor):
        writer = last.sole_consumer and last.sole_consumer.layer
        is_kept = writer and isinstance(writer.descriptor, L.WriteStateDescriptor) and writer.source() is state
        initial = state.layer.source().const_tensor
        if is_kept and state.consumer_count == 2 and initial is not None and initial == zeros(initial.info):
            return Tensor(state.info, read.variable, is_variable=True)
    raise Refusal(f"LiteRT's kernel keeps {name!r} between runs; connect it to a ReadState of zeros and a WriteState")


def _weights(graph: Graph, cell: L.RecurrentDescriptor, slot: OutputSlot) -> Tensor:
    """Return the weights for a float input: floats, or for a hybrid kernel the int8 values behind a Dequantize."""
    if cell.operand_quantization is L.OperandQuantization.NONE:
        return _floats(graph, slot)
    stored = constant_value(slot.layer.source() if isinstance(slot.layer.descriptor, L.DequantizeDescriptor) else slot)
    quantization = stored and stored.info.data_type is DataType.INT8 and stored.info.quantization
    if not stored or not quantization or quantization.axis is not None or quantization.zero_point:
        raise Refusal("LiteRT's hybrid kernel takes int8 weights with one scale and no zero point")
    return constant(stored.array, quantization, slot.name)


def _floats(graph: Graph, slot: OutputSlot) -> Tensor:
    check_type(slot, *FLOAT)
    return graph.tensor(slot)
