"""Converts the four LSTMs. Their tensors are found by name, and the descriptor's flags say which of them count."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import ConstTensor, OutputSlot, Quantization, ValidationError, require
from netwright.core.limits import reserve
from netwright.formats.armnn.reading.node import Node, converts
from netwright.formats.armnn.reading.tensors import StoredTensor, data_type_of
from netwright.formats.common.conversion import Refusal

_GATES = ("Input", "Forget", "Cell", "Output")
_ACTIVATIONS = {0: None, 1: "relu", 3: "bounded_relu", 4: "tanh", 6: "sigmoid"}


def _tensors(node: Node, as_real: bool) -> dict[str, Any]:
    """Add the embedded weights and biases, and return them as arguments of `L.lstm`."""
    held = node.entry.record.inputParams

    def enabled(feature: str) -> bool:
        return node.entry.record.has("descriptor") and bool(getattr(node.descriptor, f"{feature}Enabled"))

    def tensor(field: str) -> OutputSlot:
        slot = node.constant(StoredTensor.of(getattr(held, field), is_bias=field.endswith("Bias")), field)
        return L.dequantize(slot) if as_real and slot.info.quantization else slot

    def per_gate(pattern: str, gates: Sequence[str] = _GATES) -> list[OutputSlot | None]:
        fields = [pattern.format(Gate=gate, gate=gate.lower()).replace("cellGateBias", "cellBias") for gate in gates]
        return [None if enabled("cifg") else tensor(fields[0]), *map(tensor, fields[1:])]

    tensors: dict[str, Any] = {
        "input_weights": per_gate("inputTo{Gate}Weights"),
        "recurrent_weights": per_gate("recurrentTo{Gate}Weights"),
        "biases": per_gate("{gate}GateBias"),
    }
    if enabled("peephole"):
        tensors["peephole_weights"] = per_gate("cellTo{Gate}Weights", ("Input", "Forget", "Output"))
    if enabled("layerNorm"):
        tensors["layer_norm_weights"] = per_gate("{gate}LayerNormWeights")
    if enabled("projection"):
        tensors["projection_weights"] = tensor("projectionWeights")
        tensors["projection_bias"] = tensor("projectionBias") if held.has("projectionBias") else None
    return tensors


def _real_lstm(node: Node, time_major: bool = False) -> Sequence[OutputSlot]:
    """Add an LSTM in floats.

    Files hold no scales for the values inside, so quantized tensors stand for their real numbers.
    """
    descriptor = node.descriptor
    require(descriptor.activationFunc in _ACTIVATIONS, f"{descriptor.activationFunc} is not an LSTM's activation")
    return L.lstm(
        node.real(0),
        hidden=node.real(1),
        cell=node.real(2),
        cell_activation=_ACTIVATIONS[descriptor.activationFunc],
        hidden_activation=_ACTIVATIONS[descriptor.activationFunc],
        cell_clip=max(descriptor.clippingThresCell, 0) or None,
        projection_clip=max(descriptor.clippingThresProj, 0) or None,
        time_major=time_major,
        **_tensors(node, as_real=True),
    )


@converts("Lstm")
def lstm(node: Node) -> Sequence[OutputSlot]:
    """Convert one step of an LSTM. The first output is working memory in Arm NN, and zeros here."""
    output, hidden, cell = _real_lstm(node)
    gates = 3 if node.descriptor.cifgEnabled else 4
    zero = np.zeros((), data_type_of(node.entry.infos[0]).numpy if not node.requantize else np.float32)
    if cell.info.is_static:
        batch, units = cell.info.static_shape
        reserve(2 * gates * batch * units * zero.itemsize, "the scratch output of an LSTM")  # a constant copies it
        scratch = node.constant(ConstTensor(np.full((batch, gates * units), zero)), "scratch")
    else:
        scratch = L.fill(L.multiply(L.shape_of(cell), [1, gates]), zero)
    return scratch, hidden, cell, output


@converts("UnidirectionalSequenceLstm")
def sequence_lstm(node: Node) -> Sequence[OutputSlot]:
    """Convert an LSTM over a sequence. The first releases with this layer gave it one output."""
    output, hidden, cell = _real_lstm(node, node.descriptor.timeMajor)
    return [output] if len(node.entry.infos) == 1 else [hidden, cell, output]


def _integer_lstm(node: Node, **options: Any) -> Sequence[OutputSlot]:
    tensors = _tensors(node, as_real=False)
    try:
        return L.lstm(node.input(0), **tensors, **options)
    except ValidationError as error:
        # Arm NN's reference backend works in floats, so it takes scales that integer kernels cannot.
        raise Refusal(f"its tensors do not make an integer LSTM: {error.faults[0].cause}") from None


@converts("QLstm")
def q_lstm(node: Node) -> Sequence[OutputSlot]:
    descriptor = node.descriptor
    scales = tuple(getattr(descriptor, f"{gate.lower()}IntermediateScale") for gate in _GATES)
    hidden_scale = descriptor.hiddenStateScale
    output, hidden, cell = _integer_lstm(
        node,
        hidden=node.input(1),
        cell=node.input(2),
        cell_clip=max(descriptor.cellClip, 0) or None,
        projection_clip=max(descriptor.projectionClip, 0) or None,
        gate_scales=scales if descriptor.layerNormEnabled else None,
        hidden_quantization=Quantization(hidden_scale, descriptor.hiddenStateZeroPoint) if hidden_scale else None,
    )
    return hidden, cell, output


@converts("QuantizedLstm")
def quantized_lstm(node: Node) -> Sequence[OutputSlot]:
    output, _, cell = _integer_lstm(node, cell=node.input(1), hidden=node.input(2))
    return cell, output
