"""The plain recurrent layer. Any variant that does not hold its own state becomes a loop."""

from typing import Any

import numpy as np
import tflite

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import Array, DataType, Layer, OutputSlot, Quantization, TensorInfo
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.cells import fused_options, real, variable, weights
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant
from netwright.formats.tflite.writing.limits import FLOAT, check_rank, check_type, fixed_size, refuse_unless
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.nn.lstm import GATES, gates_of
from netwright.layers.nn.recurrent import SIGMOID


@emits(L.RnnDescriptor)
def rnn(graph: Graph, layer: Layer, descriptor: L.RnnDescriptor) -> None:
    state, options = variable(layer, "hidden"), fused_options(layer, descriptor.activation)
    refuse_unless(layer.inputs["recurrent_bias"].source is None, "LiteRT's kernel has one bias; add the two")
    input, matrices = real(graph, layer.source()), [weights(graph, layer, layer.source(index)) for index in (1, 2)]
    bias = layer.inputs["bias"].source
    offsets = real(graph, bias) if bias is not None else np.zeros(state.info.static_shape[1], np.float32)
    name = "RNN" if input.info.rank == 2 else "UNIDIRECTIONAL_SEQUENCE_RNN"
    graph.add(name, [input, *matrices, offsets, state], [layer.outputs[0]], **options)


_GATE_SCALE, _BASIC_CELL_SCALE = 2.0**-12, 2.0**-11


@emits(L.LstmDescriptor)
def lstm(graph: Graph, layer: Layer, descriptor: L.LstmDescriptor) -> None:
    input, options = layer.source(), fused_options(layer, descriptor.cell_activation)
    if input.info.data_type is DataType.UINT8:
        _basic_lstm(graph, layer, options)
        return
    states = variable(layer, "hidden"), variable(layer, "cell")
    check_type(input, *FLOAT, quantized=(DataType.INT8,))
    projection, projection_bias, *tensors = layer.sources[4:]
    gates, is_integer = gates_of(tensors), input.info.quantization is not None
    usual = descriptor.gate_activation == SIGMOID and descriptor.cell_activation == descriptor.hidden_activation
    refuse_unless(usual and options["fused_activation_function"], "LiteRT's kernel lacks these activations")
    refuse_unless("forget" in gates, "LiteRT's kernel needs a forget gate")
    peepholes = {bool(each.peephole_weights) for name, each in gates.items() if name != "cell"}
    norms = {bool(each.norm_weights) for each in gates.values()}
    refuse_unless(len(peepholes) == len(norms) == 1, "LiteRT takes peepholes and normalization for all gates or none")

    def vector(slot: OutputSlot | None) -> Tensor | None:
        return None if slot is None else (graph.tensor(slot) if is_integer else real(graph, slot))

    zero = constant(np.zeros(states[1].info.static_shape[1], np.int32 if is_integer else np.float32))
    inputs = [graph.tensor(input), *(weights(graph, layer, slot) for slot in (*tensors[:8], *tensors[12:15]))]
    inputs += [vector(gates[name].bias) or zero if name in gates else None for name in GATES]
    inputs += [weights(graph, layer, projection), vector(projection_bias), *states, *map(vector, tensors[15:])]
    clips = {"cell_clip": descriptor.cell_clip or 0.0, "proj_clip": descriptor.projection_clip or 0.0}
    name = "LSTM" if input.info.rank == 2 else "UNIDIRECTIONAL_SEQUENCE_LSTM"
    operator = graph.add(name, inputs, [layer.outputs[0]], **options, **clips)
    if is_integer:
        refuse_unless(all(each.data is not None for each in inputs[1:18] if each), "its weights must be constant")
        operator.intermediates = _intermediates(descriptor, states[0].info, projection is not None)


def _intermediates(descriptor: L.LstmDescriptor, state: TensorInfo, has_projection: bool) -> list[Tensor]:
    scales = [scale or _GATE_SCALE for scale in descriptor.gate_scales or (0.0,) * len(GATES)]
    hidden = descriptor.hidden_quantization or state.quantization
    assert hidden
    # With a projection, LiteRT takes the negative of the stated zero point; int8 may not hold that.
    stated = Quantization(hidden.scale, -hidden.zero_point if has_projection else hidden.zero_point)
    gates = [Tensor(TensorInfo((0,), DataType.INT16, Quantization(scale))) for scale in scales]
    return [*gates, Tensor(TensorInfo((0,), DataType.INT16, stated), type="INT8")]


def _basic_lstm(graph: Graph, layer: Layer, options: dict[str, Any]) -> None:
    """One step. One matrix covers the input and the hidden state, and stacks the gates in an order of its own."""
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
