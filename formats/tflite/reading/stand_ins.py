"""Keeps an operator that layers cannot express as a StandIn, with all that a writer needs to restore it.

The StandIn's parameters are a JSON object:

- "is_custom", "version" and "options_type" identify the operator, and "refusal" says why it has no layers.
- "attributes" holds the builtin options, or the custom ones if they are a FlexBuffers map.
- "output_types" has the schema's name for the type of each output.
- "tensors" has what the file states of the "inputs", "intermediates" and "outputs", which a `TensorInfo` may not hold.
  An input that is "scratch" space has no data and no slot; its name and its index in the file tell it from others.
- "memory", if it is there, has the "offsets" of the inputs and outputs in the memory plan, and the extents that the
  operator leaves to tensors, as "spared".
- "lost", if it is there, names something that the operator needs and that is not kept.

The bytes of any custom options are the descriptor's one tensor.
"""

import json
import re
from collections.abc import Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from netwright.core import ConstTensor, OutputSlot, require
from netwright.formats.common.errors import SYMPTOMS
from netwright.formats.common.limits import Budget
from netwright.formats.tflite.memory_plans import Extents
from netwright.formats.tflite.reading.node import Node
from netwright.formats.tflite.reading.scope import Resource
from netwright.formats.tflite.schema import Operator, Tensor
from netwright.formats.tflite.signatures import names_subgraphs
from netwright.formats.tflite.tensors import varying_info_of
from netwright.layers.control.stand_in import StandInDescriptor


def custom_attributes(operator: Operator) -> dict[str, Any]:
    """Decode an operator's custom options. There are none if the bytes have a format of the operator's own."""
    with suppress(*SYMPTOMS, AssertionError, RecursionError):
        root = flexbuffers.GetRoot(operator.custom_options)
        if root.IsMap:
            return dict(_flexible_value(root, Budget(len(operator.custom_options))))
    return {}


def _flexible_value(reference: Any, budget: Budget) -> Any:
    """Decode a FlexBuffers value within a budget.

    `reference.Value` would follow shared and circular entries without end.
    """
    if reference.IsMap:
        entries = zip(reference.AsMap.Keys, reference.AsMap.Values, strict=False)
        budget.take(len(reference.AsMap))
        return {str(key.Value): _flexible_value(value, budget) for key, value in entries}
    if reference.IsVector:
        budget.take(len(reference.AsVector))
        return [_flexible_value(item, budget) for item in reference.AsVector]
    value = reference.Value
    budget.take(len(value) if isinstance(value, Sized) else 0)
    return value


def add_stand_in(node: Node, refusal: str, spared: Extents | None) -> Sequence[OutputSlot]:
    """Add a StandIn for the operator, or the user's implementation of it, and return the outputs."""
    operator = node.operator
    parameters = {
        "is_custom": operator.is_custom,
        "version": operator.version,
        "options_type": operator.options_type,
        "attributes": operator.options | custom_attributes(operator),
        "output_types": [tensor.type for tensor in operator.outputs],
        "tensors": {
            role: [t and stated(t, t in operator.unfilled) for t in getattr(operator, role)]
            for role in ("inputs", "intermediates", "outputs")
        },
        "refusal": refusal,
    }
    if spared is not None:
        offsets = [tensor.offset if tensor else -1 for tensor in (*operator.inputs, *operator.outputs)]
        parameters["memory"] = {"offsets": offsets, "spared": spared}
    if lost := _lost(node):
        parameters["lost"] = lost
    descriptor = StandInDescriptor(
        operator=operator.name,
        outputs=tuple(map(varying_info_of, operator.outputs)),
        source_format=".tflite",
        parameters=json.dumps(parameters, default=list),
        tensors=(ConstTensor(np.frombuffer(operator.custom_options, np.uint8)),) if operator.custom_options else (),
    )
    inputs = [None if isinstance(value, Resource) else value for value in node.values]
    if (result := descriptor.implemented(*inputs)) is None:
        return tuple(node.network.add_layer(descriptor, inputs).outputs)
    outputs = [result] if isinstance(result, OutputSlot) else result
    require(len(outputs) == len(operator.outputs), f"its implementation must return {len(operator.outputs)} slots")
    return outputs


def stated(tensor: Tensor, is_scratch: bool = False) -> dict[str, Any]:
    """Return what the file states of a tensor, as JSON data."""
    return ({"scratch": [tensor.name, tensor.index]} if is_scratch else {}) | {
        "type": tensor.type,
        "shape": list(tensor.signature),
        "is_variable": tensor.is_variable,
        "scales": tensor.scales.tolist(),
        "zero_points": tensor.zero_points.tolist(),
        "axis": tensor.quantized_axis,
    }


def _lost(node: Node) -> str | None:
    """Name what the operator needs and a StandIn cannot keep, if there is anything."""
    operator = node.operator
    indices = [
        name for name, value in custom_attributes(operator).items() if re.search("subgraph.*ind", name) and value
    ]
    if indices or any(map(names_subgraphs, operator.options)):
        return "its subgraphs"
    if operator.has_unknown_options:
        return "its options that are newer than Netwright's schema"
    if any(isinstance(value, Resource) for value in node.values):
        return "its resource variables"
    if any(tensor and tensor.has_custom_quantization for tensor in (*operator.inputs, *operator.outputs)):
        return "its blockwise or custom quantization"
    slots = [(t, v) for t, v in zip(operator.inputs, node.values, strict=True) if t and isinstance(v, OutputSlot)]
    is_paired = any(tensor.type == "COMPLEX64" and slot.info.data_type.is_float for tensor, slot in slots)
    return "its complex input" if is_paired else None
