"""Reads a StandIn's operator again, now that its inputs may have the types or sizes that it lacked."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.packing import BITS
from netwright.formats.tflite.reading.conversion import converted
from netwright.formats.tflite.reading.node import Node
from netwright.formats.tflite.reading.scope import Scope
from netwright.formats.tflite.schema import Operator, Tensor

_NO_DATA = np.empty(0, np.uint8)


def reread(stand_in: L.StandInDescriptor, inputs: Sequence[OutputSlot | None]) -> Sequence[OutputSlot | None] | None:
    """Add the layers for the operator that `stand_in` keeps, and return its outputs, or else None or a `Refusal`."""
    kept = json.loads(stand_in.parameters)
    if "lost" in kept:
        return None
    operator = _operator(stand_in, kept)
    given = {tensor: slot for tensor, slot in zip(operator.inputs, inputs, strict=False) if tensor and slot is not None}
    if len(given) < sum(map(bool, operator.inputs)) or not all(map(_can_serve, given, given.values())):
        return None
    scope = Scope(None, next(each.network for each in inputs if each is not None), keeps_names=False)
    scope.values.update(given)
    node = Node(operator, scope)
    with scope.network.transaction():
        outputs = converted(node, exposed=operator.outputs)
        for tensor, value in node.written.items():
            L.write_state(given[tensor], value)
    return [value if isinstance(value, OutputSlot) else None for value in outputs]


def _can_serve(tensor: Tensor, slot: OutputSlot) -> bool:
    if tensor.is_variable:  # other readers would have to see the update
        return isinstance(slot.layer.descriptor, L.ReadStateDescriptor) and slot.consumer_count == 1
    # A `.nw` file of version 1 holds some narrow types as their packed bytes.
    return tensor.type not in BITS or slot.info.shape == tensor.shape


def _operator(stand_in: L.StandInDescriptor, kept: dict[str, Any]) -> Operator:
    tensors = kept["tensors"]
    return Operator(
        name=stand_in.operator,
        is_custom=kept["is_custom"],
        version=kept["version"],
        inputs=[each and _tensor(each) for each in tensors["inputs"]],
        outputs=list(map(_tensor, tensors["outputs"])),
        intermediates=list(map(_tensor, tensors["intermediates"])),
        options_type=kept["options_type"],
        options={} if kept["is_custom"] else kept["attributes"],
        custom_options=b"".join(tensor.array.tobytes() for tensor in stand_in.tensors),
    )


def _tensor(stated: dict[str, Any]) -> Tensor:
    return Tensor(
        name="",
        type=stated["type"],
        shape=tuple(map(abs, stated["shape"])),
        signature=tuple(stated["shape"]),
        has_rank=bool(stated["shape"]),
        data=_NO_DATA,
        is_variable=stated["is_variable"],
        scales=np.array(stated["scales"], np.float32),
        zero_points=np.array(stated["zero_points"], np.int64),
        quantized_axis=stated["axis"],
    )
