"""Operators that were read from a TFLite file and have no layers, restored as they came."""

import json
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, DataType, Layer, OutputSlot, Quantization, TensorInfo
from netwright.formats.converting import Refusal
from netwright.formats.tflite.writing.graph import Graph, Tensor
from netwright.formats.tflite.writing.limits import refuse_unless
from netwright.formats.tflite.writing.registry import emits

_REMEDY = "implement it with `custom_operator`"


@emits(L.StandInDescriptor)
def stand_in(graph: Graph, layer: Layer, descriptor: L.StandInDescriptor) -> None:
    name = descriptor.operator
    refuse_unless(descriptor.source_format == ".tflite", f"{name} is not a TFLite operator; {_REMEDY}")
    kept = json.loads(descriptor.parameters)
    refuse_unless("lost" not in kept, f"{name} was read without {kept.get('lost')}; {_REMEDY}")
    tensors = kept["tensors"]
    inputs = [slot and _input(graph, slot, each) for slot, each in zip(layer.sources, tensors["inputs"], strict=False)]
    operator = graph.add(name, inputs, layer.outputs)
    operator.is_custom, operator.version = kept["is_custom"], kept["version"]
    operator.options_type = kept["options_type"]
    operator.options = {} if operator.is_custom else kept["attributes"]
    operator.custom_options = b"".join(tensor.array.tobytes() for tensor in descriptor.tensors)
    operator.intermediates = [_restored(Tensor(TensorInfo.undeclared()), each) for each in tensors["intermediates"]]
    for tensor, each in zip(operator.outputs, tensors["outputs"], strict=True):
        if not tensor.info.is_declared:
            _restored(tensor, each)


def _input(graph: Graph, slot: OutputSlot, stated: dict[str, Any]) -> Tensor:
    tensor = graph.tensor(slot)
    if stated["is_variable"]:
        if not isinstance(read := slot.layer.descriptor, L.ReadStateDescriptor) or slot.consumer_count > 1:
            raise Refusal(f"it updates a variable tensor that other layers use; {_REMEDY}")
        return _restored(Tensor(slot.info, read.variable, is_variable=True), stated)
    if tensor.data is None:
        return tensor if tensor.info.is_declared else _restored(tensor, stated)
    if stated["type"] == "INT4":
        pairs = np.append(tensor.data, np.zeros(tensor.data.size % 2, np.int8)).view(np.uint8).reshape(-1, 2)
        return Tensor(tensor.info, tensor.name, pairs[:, 0] & 15 | pairs[:, 1] << 4, type="INT4")
    is_whole = stated["type"] == slot.info.data_type.name and (slot.info.quantization or not stated["scales"])
    return tensor if is_whole else _restored(Tensor(tensor.info, tensor.name, tensor.data), stated)


def _restored(tensor: Tensor, stated: dict[str, Any]) -> Tensor:
    shape, scales = [UNKNOWN if size < 0 else size for size in stated["shape"]], stated["scales"]
    tensor.type, tensor.info = stated["type"], TensorInfo(shape, DataType.INT32, is_declared=bool(shape))
    if scales and all(scales):
        axis = None if len(scales) == 1 else stated["axis"] if len(shape) > 1 else 0
        tensor.info = tensor.info.with_type(DataType.INT32, Quantization(scales, stated["zero_points"] or 0, axis))
    return tensor
