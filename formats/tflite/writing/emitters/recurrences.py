"""The plain recurrent layer. Any variant that does not hold its own state becomes a loop."""

import numpy as np

from netwright import layers as L
from netwright.core import Layer
from netwright.formats.tflite.writing.cells import fused_options, real, variable, weights
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.limits import refuse_unless
from netwright.formats.tflite.writing.registry import emits


@emits(L.RnnDescriptor)
def rnn(graph: Graph, layer: Layer, descriptor: L.RnnDescriptor) -> None:
    state, options = variable(layer, "hidden"), fused_options(layer, descriptor.activation)
    refuse_unless(not layer.inputs["recurrent_bias"].source, "LiteRT's kernel has one bias; add the two")
    input, matrices = real(graph, layer.source()), [weights(graph, layer, layer.source(index)) for index in (1, 2)]
    bias = layer.inputs["bias"].source
    offsets = real(graph, bias) if bias else np.zeros(state.info.static_shape[1], np.float32)
    name = "RNN" if input.info.rank == 2 else "UNIDIRECTIONAL_SEQUENCE_RNN"
    graph.add(name, [input, *matrices, offsets, state], [layer.outputs[0]], **options)
