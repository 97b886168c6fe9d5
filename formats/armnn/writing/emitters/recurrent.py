"""Writes LSTMs. Arm NN's Lstm and QLstm take one step, so a sequence is unrolled if its sequence layer will not do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, Quantization, TensorInfo
from netwright.formats.armnn.writing.graph import Data, Graph, Tensor
from netwright.formats.armnn.writing.helpers import stacked
from netwright.formats.armnn.writing.registry import constant_input, emits
from netwright.formats.common.conversion import Refusal
from netwright.layers.nn.lstm import GATES

_FIRST_HELD_SLOT = 4
# The code 0, no activation, is left out: CpuRef then multiplies the output gate by the wrong tensor.
_CODES = {"relu": 1, "bounded_relu": 3, "tanh": 4, "sigmoid": 6}
_ACTIVATIONS = {L.ActivationDescriptor(function=L.ActivationFunction(name)): code for name, code in _CODES.items()}


@emits(L.LstmDescriptor)
def lstm(graph: Graph, layer: Layer, descriptor: L.LstmDescriptor) -> Sequence[Tensor]:
    input, (output, hidden_info, cell_info) = graph.read(layer.source()), (slot.info for slot in layer.outputs)
    has_lengths = layer.inputs["sequence_lengths"].source is not None
    if has_lengths or descriptor.gate_clip or descriptor.operand_quantization != "none":
        raise Refusal("its LSTMs have no sequence lengths, gate clip or operand quantization")
    if input.info.data_type is DataType.UINT8:
        raise Refusal("its CpuRef has no uint8 LSTM; use a float one")
    held = _held(layer, input.info, cell_info.static_shape[1], hidden_info.static_shape[1])
    fields: dict[str, Any] = {"inputParams": held, "descriptor": _descriptor(descriptor, held, hidden_info)}
    if not input.info.quantization and "inputGateBias" in held:  # read even without peepholes
        held.setdefault("cellToInputWeights", Data(np.zeros_like(held["inputGateBias"].array)))
    hidden, cell = (
        graph.read(slot) if slot is not None else graph.constant(np.zeros(info.static_shape, info.data_type.numpy))
        for slot, info in zip(layer.sources[1:3], (hidden_info, cell_info), strict=True)
    )
    if output.rank == 2:
        return _step(graph, input, hidden, cell, fields)
    # CpuRef's sequence layer gives no final states, and reorders a batch-major input where it lies.
    is_enough = not any(slot.is_used for slot in layer.outputs[1:]) and not descriptor.reverse
    if is_enough and not graph.is_old and not input.info.quantization:
        fields["descriptor"]["timeMajor"] = descriptor.time_major
        inputs = [input if descriptor.time_major else graph.copied(input), hidden, cell]
        hidden, cell, whole = graph.add_node(
            "UnidirectionalSequenceLstm", inputs, [hidden_info, cell_info, output], **fields
        )
        return whole, hidden, cell
    axis = 0 if descriptor.time_major else 1
    count, batch, features = input.shape[axis], input.shape[1 - axis], input.shape[2]
    origins = [np.insert([0, 0], axis, time) for time in range(count)]
    rows = graph.views(input, origins, [np.insert([batch, features], axis, 1).tolist()] * count)
    for time in range(count)[:: -1 if descriptor.reverse else 1]:
        rows[time], hidden, cell = _step(graph, graph.reshaped(rows[time], (batch, features)), hidden, cell, fields)
    return stacked(graph, rows, axis, output), hidden, cell


def _step(graph: Graph, input: Tensor, hidden: Tensor, cell: Tensor, fields: dict[str, Any]) -> Sequence[Tensor]:
    """Add one step, and return its output and the two new states.

    Arm NN lends the memory of an unread slot to the layer's later slots, so the first that holds the output is read.
    """
    inputs, infos = [input, hidden, cell], [hidden.info, cell.info, hidden.info]
    if input.info.data_type is DataType.INT8:
        hidden, cell, _ = graph.add_node("QLstm", inputs, infos, **fields)
    else:
        batch, units = cell.shape
        scratch = cell.info.with_shape((batch, units * (3 if fields["descriptor"]["cifgEnabled"] else 4)))
        _, hidden, cell, _ = graph.add_node("Lstm", inputs, [scratch, *infos], **fields)
    return hidden, hidden, cell


def _held(layer: Layer, input: TensorInfo, units: int, size: int) -> dict[str, Data]:
    """Collect the weights and biases by their fields' names, with zeros for those that Arm NN cannot do without."""
    held = {}
    for slot in layer.inputs[_FIRST_HELD_SLOT:]:
        if slot.source is not None:
            first, *rest = slot.name.split("_")
            data = held[first + "".join(map(str.capitalize, rest))] = constant_input(layer, slot.name)
            if not input.quantization and data.array.dtype != input.data_type.numpy:
                raise Refusal(f"its {slot.name!r} must have the type of the input")
            if input.data_type is DataType.INT8 and data.quantization and any(data.quantization.zero_points):
                raise Refusal(f"its {slot.name!r} must have the zero point 0")
    gates = [gate for gate in GATES if f"inputTo{gate.capitalize()}Weights" in held]
    if "forget" not in gates:
        raise Refusal("its LSTMs always have a forget gate")
    norms = [f"{gate}LayerNormWeights" in held for gate in gates]
    if any(norms) != all(norms):
        raise Refusal("its layer normalization applies to all gates or to none")
    if input.data_type is DataType.INT8 and not any(norms):
        raise Refusal("its CpuRef miscalculates an int8 LSTM without layer normalization; use a float one")
    biases = dict.fromkeys((f"{gate}GateBias".replace("cellGate", "cell") for gate in gates), units)
    for name, count in (biases | ({"projectionBias": size} if "projectionWeights" in held else {})).items():
        held.setdefault(name, Data(np.zeros(count, np.int32 if input.quantization else np.float32)))
    peepholes = [f"cellTo{gate.capitalize()}Weights" for gate in gates if gate != "cell"]
    if like := next((held[name] for name in peepholes if name in held), None):
        held = dict.fromkeys(peepholes, Data(np.zeros_like(like.array), like.quantization)) | held
    if input.data_type is DataType.INT8:
        held = {name: Data(data.array, data.quantization, is_symmetric=True) for name, data in held.items()}
    return held


def _descriptor(descriptor: L.LstmDescriptor, held: dict[str, Data], hidden: TensorInfo) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "cifgEnabled": "inputToInputWeights" not in held,
        "peepholeEnabled": "cellToForgetWeights" in held,
        "projectionEnabled": "projectionWeights" in held,
        "layerNormEnabled": "forgetLayerNormWeights" in held,
    }
    if hidden.quantization:
        inner: Quantization = descriptor.hidden_quantization or hidden.quantization
        scales = descriptor.gate_scales or ()
        return {
            **fields,
            **{f"{gate}IntermediateScale": scale for gate, scale in zip(GATES, scales, strict=False)},
            "cellClip": descriptor.cell_clip,
            "projectionClip": descriptor.projection_clip,
            "hiddenStateScale": inner.scale,
            "hiddenStateZeroPoint": inner.zero_point,
        }
    code = _ACTIVATIONS.get(descriptor.cell_activation)
    alike = descriptor.cell_activation == descriptor.hidden_activation
    if not (code and alike and _ACTIVATIONS.get(descriptor.gate_activation) == _CODES["sigmoid"]):
        raise Refusal("its LSTMs have sigmoid gates, and one of relu, relu6, tanh and sigmoid for both states")
    clips = {"clippingThresCell": descriptor.cell_clip, "clippingThresProj": descriptor.projection_clip}
    return fields | clips | {"activationFunc": code}
