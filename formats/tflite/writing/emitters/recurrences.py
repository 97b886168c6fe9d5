"""The plain recurrent layer and the gated recurrent unit."""

import functools
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import (
    Layer,
    OutputSlot,
)
from netwright.formats.tflite.writing.cells import fused_options, gate, initial, linear, real, variable, walked, weights
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.limits import (
    refuse_unless,
)
from netwright.formats.tflite.writing.registry import emits, rewrites
from netwright.formats.writing.rewrites import Results


@emits(L.RnnDescriptor)
def rnn(graph: Graph, layer: Layer, descriptor: L.RnnDescriptor) -> None:
    state, options = variable(layer, "hidden"), fused_options(layer, descriptor.activation)
    refuse_unless(not layer.inputs["recurrent_bias"].source, "LiteRT's kernel has one bias; add the two")
    input, matrices = real(graph, layer.source()), [weights(graph, layer, layer.source(index)) for index in (1, 2)]
    bias = layer.inputs["bias"].source
    offsets = real(graph, bias) if bias else np.zeros(state.info.static_shape[1], np.float32)
    name = "RNN" if input.info.rank == 2 else "UNIDIRECTIONAL_SEQUENCE_RNN"
    graph.add(name, [input, *matrices, offsets, state], [layer.outputs[0]], **options)


@rewrites(L.RnnDescriptor, L.GruDescriptor)
def step_by_step(descriptor: L.RnnDescriptor | L.GruDescriptor, input: OutputSlot, *others: Any) -> Results:
    *tensors, hidden, lengths = others
    hidden = initial(descriptor, hidden, input, L.shape_of(tensors[1], start=1))
    if isinstance(descriptor, L.RnnDescriptor):
        return walked(descriptor, functools.partial(_rnn_step, descriptor), tensors, input, [hidden], lengths)
    real_tensors = [L.dequantize(s, input.info.data_type) if s and s.info.quantization else s for s in tensors]
    thirds = [part for slot in real_tensors for part in (L.split(slot, 3, 0) if slot else [None] * 3)]
    return walked(descriptor, functools.partial(_gru_step, descriptor), thirds, input, [hidden], lengths)


def _rnn_step(descriptor: L.RnnDescriptor, tensors: list[Any], x: OutputSlot, hidden: OutputSlot) -> list[OutputSlot]:
    total = linear(descriptor, x, *tensors[::2]) + linear(descriptor, hidden, *tensors[1::2])
    return [gate(descriptor, descriptor.activation, total)]


def _gru_step(descriptor: L.GruDescriptor, tensors: list[Any], x: OutputSlot, hidden: OutputSlot) -> list[OutputSlot]:
    from_input = [linear(descriptor, x, *tensors[index::6]) for index in range(3)]

    def from_state(index: int, state: OutputSlot) -> OutputSlot:
        return linear(descriptor, state, *tensors[3 + index :: 6])

    update, reset = (
        gate(descriptor, descriptor.gate_activation, from_input[i] + from_state(i, hidden)) for i in (0, 1)
    )
    recalled = reset * from_state(2, hidden) if descriptor.linear_before_reset else from_state(2, reset * hidden)
    return [(1.0 - update) * gate(descriptor, descriptor.activation, from_input[2] + recalled) + update * hidden]
