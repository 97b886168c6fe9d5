"""Writes the StandIns that were read from a TFLite file, as the operators that they were."""

import json
import math
from itertools import zip_longest
from typing import Any

import attrs

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot, TensorInfo
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.packing import BITS, PACKING, fits, unpacked
from netwright.formats.tflite.writing.graph import Graph, Tensor
from netwright.formats.tflite.writing.guards import refuse_unless
from netwright.formats.tflite.writing.memory_plan import VELA_REMEDY
from netwright.formats.tflite.writing.registry import emits

_REMEDY = "implement it with `custom_operator`"


@emits(L.StandInDescriptor)
def stand_in(graph: Graph, layer: Layer, descriptor: L.StandInDescriptor) -> None:
    name = descriptor.operator
    refuse_unless(descriptor.source_format == ".tflite", f"{name} is not a TFLite operator; {_REMEDY}")
    kept = json.loads(descriptor.parameters)
    refuse_unless("lost" not in kept, f"{name} was read without {kept.get('lost')}; {_REMEDY}")
    tensors = kept["tensors"]
    given = zip_longest(layer.sources[: len(tensors["inputs"])], tensors["inputs"])
    inputs = [_input(graph, slot, each) if slot is not None else each and _scratch(graph, each) for slot, each in given]
    operator = graph.add(name, inputs, layer.outputs)
    operator.is_custom, operator.version = kept["is_custom"], kept["version"]
    operator.options_type = kept["options_type"]
    operator.options = {} if operator.is_custom else kept["attributes"]
    operator.custom_options = b"".join(tensor.array.tobytes() for tensor in descriptor.tensors)
    operator.intermediates = [Tensor(TensorInfo.undeclared()).restore(each) for each in tensors["intermediates"]]
    for tensor, each in zip(operator.outputs, tensors["outputs"], strict=True):
        _as_stated(tensor, each)
    if memory := kept.get("memory"):
        operator.spared = memory["spared"]
        for operand, offset in zip([*operator.inputs, *operator.outputs], memory["offsets"], strict=True):
            if operand and offset >= 0:
                is_free = operand.offset in (-1, offset) and (operand.data is None or not operand.data.size)
                refuse_unless(is_free, f"{name} needs {operand.name!r} at its own place in memory; {VELA_REMEDY}")
                operand.offset = offset


def _input(graph: Graph, slot: OutputSlot, stated: dict[str, Any] | None) -> Tensor:
    """Return the tensor for a StandIn's input, with the type that the file `stated` where a layer cannot hold that."""
    tensor = graph.tensor(slot)
    if stated is None:
        return tensor
    if stated["is_variable"]:
        if not isinstance(read := slot.layer.descriptor, L.ReadStateDescriptor) or slot.consumer_count > 1:
            raise Refusal(f"it updates a variable tensor that other layers use; {_REMEDY}")
        return Tensor(slot.info, read.variable, is_variable=True).restore(stated)
    if stated["type"] in BITS and slot.info.is_declared:
        return _narrow(tensor, stated)
    if tensor.data is None:
        return _as_stated(tensor, stated)
    is_bytes = stated["type"] != slot.info.data_type.name or list(slot.info.shape) != stated["shape"]
    if is_bytes and (slot.info.data_type, slot.info.rank, slot.info.quantization) == (DataType.UINT8, 1, None):
        return attrs.evolve(tensor).restore(stated)
    return tensor if tensor.info.quantization or not stated["scales"] else _as_stated(attrs.evolve(tensor), stated)


def _as_stated(tensor: Tensor, stated: dict[str, Any]) -> Tensor:
    """Give a tensor the type or the scales that the file stated and that its layer lacks."""
    if not tensor.info.is_declared:
        return tensor.restore(stated)
    if not tensor.info.quantization and stated["type"] == tensor.info.data_type.name:
        tensor.stated = stated if stated["scales"] else tensor.stated  # layers keep no scale on floats or wide integers
    return tensor


def _narrow(tensor: Tensor, stated: dict[str, Any]) -> Tensor:
    """Return an input of 4 or 2 bits. A constant gets its type here, and a computed one from `pack_tensors`."""
    type, values = stated["type"], tensor.data
    if values is not None and values.shape != tuple(stated["shape"]) and PACKING not in tensor.metadata:
        values = unpacked(values, type, math.prod(stated["shape"]))  # a `.nw` file of version 1 has the bytes
    is_narrow = PACKING in tensor.metadata if values is None else fits(values, type)
    refuse_unless(is_narrow, f"its input {tensor.name!r} must hold values of {type}; {_REMEDY}")
    return tensor if values is None else attrs.evolve(tensor, data=values).restore(stated)


def _scratch(graph: Graph, stated: dict[str, Any]) -> Tensor | None:
    """Return the scratch tensor that an unconnected input stood for, if any. Operators that shared one still do."""
    if "scratch" not in stated:
        return None
    name, _ = stated["scratch"]
    return graph.scratch.setdefault(json.dumps(stated), Tensor(TensorInfo.undeclared(), name).restore(stated))
