"""What the recurrent layers share: LiteRT's fused operators, and a loop for all that those cannot do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.converting import Refusal
from netwright.formats.tflite.hybrid import rounded
from netwright.formats.tflite.node import ACTIVATIONS, CLAMPS
from netwright.formats.tflite.tensors import zeros
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant
from netwright.formats.tflite.writing.limits import FLOAT, check_type, refuse_unless
from netwright.layers.sequences import as_activation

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


def fused_options(layer: Layer, activation: L.ActivationDescriptor) -> dict[str, Any]:
    descriptor = layer.descriptor
    assert isinstance(descriptor, L.RecurrentDescriptor)
    plain = not (descriptor.reverse or descriptor.gate_clip or layer.inputs["sequence_lengths"].source)
    refuse_unless(plain, "LiteRT's kernel has no `reverse`, `gate_clip` or `sequence_lengths`; dequantize the layer")
    refuse_unless(activation in _FUSED, f"LiteRT's kernel lacks the activation {activation.function}")
    return {
        "fused_activation_function": ACTIVATIONS.index(_FUSED[activation]),
        "asymmetric_quantize_inputs": descriptor.operand_quantization is L.OperandQuantization.ASYMMETRIC,
    } | ({"time_major": descriptor.time_major} if layer.source().info.rank == 3 else {})


def variable(layer: Layer, name: str) -> Tensor:
    """A fused operator keeps its states in variable tensors, which begin as zeros and last from run to run."""
    state, last = layer.inputs[name].source, layer.outputs[layer.descriptor.output_names().index(name)]
    if state and isinstance(read := state.layer.descriptor, L.ReadStateDescriptor):
        writer = last.sole_consumer and last.sole_consumer.layer
        is_kept = writer and isinstance(writer.descriptor, L.WriteStateDescriptor) and writer.source() is state
        initial = state.layer.source().const_tensor
        if is_kept and state.consumer_count == 2 and initial is not None and initial == zeros(initial.info):
            return Tensor(state.info, read.variable, is_variable=True)
    raise Refusal(f"LiteRT's kernel keeps {name!r} between runs; connect it to a ReadState of zeros and a WriteState")


def weights(graph: Graph, layer: Layer, slot: OutputSlot | None) -> Tensor | None:
    """A hybrid kernel takes the int8 values behind a Dequantize."""
    descriptor = layer.descriptor
    assert isinstance(descriptor, L.RecurrentDescriptor)
    if slot is None or layer.source().info.quantization:
        return slot and graph.tensor(slot)
    if descriptor.operand_quantization is L.OperandQuantization.NONE:
        return real(graph, slot)
    stored = constant_value(slot.layer.source() if isinstance(slot.layer.descriptor, L.DequantizeDescriptor) else slot)
    quantization = stored and stored.info.data_type is DataType.INT8 and stored.info.quantization
    if not stored or not quantization or quantization.axis is not None or quantization.zero_point:
        raise Refusal("LiteRT's hybrid kernel takes int8 weights with one scale and no zero point")
    return constant(stored.array, quantization, slot.name)


def real(graph: Graph, slot: OutputSlot) -> Tensor:
    check_type(slot, *FLOAT)
    return graph.tensor(slot)


Step = Callable[..., Sequence[OutputSlot]]
"""From a list of the cell's tensors, one step of the input and the states, to the next states."""


def walked(
    descriptor: L.RecurrentDescriptor,
    step: Step,
    tensors: Sequence[OutputSlot | None],
    input: OutputSlot,
    states: Sequence[OutputSlot],
    lengths: OutputSlot | None,
) -> list[OutputSlot]:
    """The first state at every step, and then the last states."""
    tensors = [L.dequantize(s, input.info.data_type) if s and s.info.quantization else s for s in tensors]

    def advance(x: OutputSlot, active: OutputSlot | None, held: Sequence[OutputSlot], own: Any) -> list[OutputSlot]:
        updated = list(step(own, x, *held))
        if active is None:
            return [*updated, updated[0]]
        return [*(L.where(active, *pair) for pair in zip(updated, held, strict=True)), L.where(active, updated[0], 0.0)]

    lengths = lengths and L.expand_dims(L.cast(lengths, DataType.INT64), 1)
    if input.info.rank == 2:
        *last, output = advance(input, lengths and lengths > 0, states, tensors)
        return [output, *last]
    axis, values = int(not descriptor.time_major), [slot and constant_value(slot) for slot in tensors]
    computed = [slot for slot, value in zip(tensors, values, strict=True) if slot and not value]
    count = L.gather(L.shape_of(input), np.array(axis))

    def body(iteration: OutputSlot, *slots: OutputSlot) -> list[Any]:
        given, network = iter(slots[len(states) :]), iteration.network
        sequence, count, limits = next(given), next(given), lengths and next(given)
        time = count - 1 - iteration if descriptor.reverse else iteration
        own = [s and (network.add_constant(v) if v else next(given)) for s, v in zip(tensors, values, strict=True)]
        x = L.gather(sequence, time, axis)
        return [np.array(True), *advance(x, limits and time < limits, slots[: len(states)], own)]

    inputs = [input, count, *filter(None, [lengths]), *computed]
    *last, output = L.loop(body, list(states), inputs, trip_count=count)
    output = L.reverse(output, 0) if descriptor.reverse else output
    return [L.transpose(output, (1, 0, 2)) if axis else output, *last]


def initial(
    descriptor: L.RecurrentDescriptor, given: OutputSlot | None, input: OutputSlot, width: OutputSlot
) -> OutputSlot:
    """A state, by default zeros. `width` is a vector of one size."""
    if given:
        return given
    axis = int(descriptor.time_major and input.info.rank == 3)
    shape = L.concat([L.shape_of(input, start=axis, end=axis + 1), width], 0)
    return L.fill(shape, np.zeros((), input.info.data_type.numpy))


def linear(
    descriptor: L.RecurrentDescriptor, rows: OutputSlot, matrix: OutputSlot, bias: OutputSlot | None = None
) -> OutputSlot:
    if (mode := descriptor.operand_quantization) is not L.OperandQuantization.NONE:
        rows = rounded(rows, (1,), asymmetric=mode is L.OperandQuantization.ASYMMETRIC)
    return L.fully_connected(rows, matrix, bias)


def gate(descriptor: L.RecurrentDescriptor, activation: L.ActivationDescriptor, total: OutputSlot) -> OutputSlot:
    return L.apply(activation, clipped(total, descriptor.gate_clip))


def clipped(values: OutputSlot, bound: float | None) -> OutputSlot:
    return values if bound is None else L.minimum(L.maximum(values, -bound), bound)
