"""The options, states and weights of LiteRT's fused recurrent operators."""

from typing import Any

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.schema import ACTIVATIONS, CLAMPS
from netwright.formats.tflite.tensors import zeros
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant
from netwright.formats.tflite.writing.limits import FLOAT, check_type, refuse_unless
from netwright.layers.nn.recurrent import as_activation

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
    plain = not (descriptor.reverse or descriptor.gate_clip or layer.inputs["sequence_lengths"].source is not None)
    refuse_unless(plain, "LiteRT's kernel has no `reverse`, `gate_clip` or `sequence_lengths`; dequantize the layer")
    refuse_unless(activation in _FUSED, f"LiteRT's kernel lacks the activation {activation.function}")
    return {
        "fused_activation_function": ACTIVATIONS.index(_FUSED[activation]),
        "asymmetric_quantize_inputs": descriptor.operand_quantization is L.OperandQuantization.ASYMMETRIC,
    } | ({"time_major": descriptor.time_major} if layer.source().info.rank == 3 else {})


def variable(layer: Layer, name: str) -> Tensor:
    """A fused operator keeps its states in variable tensors, which begin as zeros and last from run to run."""
    state, last = layer.inputs[name].source, layer.outputs[layer.descriptor.output_names().index(name)]
    if state is not None and isinstance(read := state.layer.descriptor, L.ReadStateDescriptor):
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
        return None if slot is None else graph.tensor(slot)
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
