"""LSTM. The variants that it lacks are rewritten as loops."""

from netwright import layers as L
from netwright.formats.converting import Refusal
from netwright.formats.onnx.writing.emitters.recurrences import recurrent, stacked
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.layers.lstms import gates_of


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
    *weights, peephole_weights = (stacked(graph, parts, input_weights[0]) for parts in groups)
    activations = [descriptor.gate_activation, descriptor.cell_activation, descriptor.hidden_activation]
    operands = input, weights, lengths, [hidden, cell], peephole_weights
    return recurrent(graph, "LSTM", descriptor, activations, *operands, input_forget=None if "forget" in gates else 1)
