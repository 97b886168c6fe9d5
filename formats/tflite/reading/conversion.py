"""Turns one operator into layers by its converter, or says why it has none."""

from collections.abc import Container, Sequence
from contextlib import suppress

import attrs

from netwright.backends.reference.evaluation import known_value
from netwright.core import INetwork, InvalidArgumentError, OutputSlot, TensorInfo, ValidationError, require
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.errors import SYMPTOMS
from netwright.formats.tflite.packing import BITS, MOVERS
from netwright.formats.tflite.reading.node import Node
from netwright.formats.tflite.reading.operators import converters
from netwright.formats.tflite.reading.scope import Resource, Scope, Value
from netwright.formats.tflite.schema import Tensor
from netwright.formats.tflite.tensors import info_of, unsupported_feature
from netwright.layers.control.stand_in import AWAITS_TYPES

_TAKES_COMPLEX = ("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "RESHAPE", "SQUEEZE")
_TAKES_PACKED = {
    "INT2": ("CAST", "DEQUANTIZE", "EMBEDDING_LOOKUP", "FULLY_CONNECTED"),
    "UINT4": ("CAST", "DEQUANTIZE"),
}
"""Where LiteRT's kernels give these types a meaning. Any operator may read INT4."""
_TAKES_BLOCKS = ("EMBEDDING_LOOKUP", "FULLY_CONNECTED")


def converted(node: Node, exposed: Container[Tensor]) -> list[Value]:
    """Add the operator's layers and return its outputs, or raise `Refusal`.

    The `exposed` tensors must have the very type that the file states.
    """
    operator = node.operator
    if (converter := converters.get(node.name)) is None:
        raise Refusal(f"Netwright lacks the operator {node.name}")
    if operator.has_unknown_options:
        node.refuse("options that are newer than its schema")
    for tensor, value in zip(operator.inputs, node.values, strict=True):
        if tensor and (lack := _lack_in_input(node, tensor, value)):
            node.refuse(lack)
    for tensor in operator.outputs:
        if lack := _lack_in_output(node, tensor, tensor in exposed):
            node.refuse(lack)
    if any(isinstance(value, OutputSlot) and not value.info.is_declared for value in node.values):
        raise Refusal(AWAITS_TYPES)
    try:
        result = converter(node)
        outputs = result if isinstance(result, Sequence) else [result]
        require(len(outputs) >= len(operator.outputs), f"it may have only {len(outputs)} outputs")
        return [_conformed(node, value, tensor) for value, tensor in zip(outputs, operator.outputs, strict=False)]
    except (ValidationError, InvalidArgumentError) as error:
        if not _holds_for_floats(node):
            raise
        cause = error.faults[0].cause if isinstance(error, ValidationError) else str(error)
        node.refuse(f"these types ({cause.partition('; ')[0]})")


def _holds_for_floats(node: Node) -> bool:
    """Whether the operator converts with floats in place of its unusual types, so that only those were at fault.

    LiteRT takes some that layers do not, so the file may well be valid.
    """

    def is_usual(tensor: Tensor) -> bool:
        return tensor.type == "FLOAT32" or (tensor.type in ("INT32", "INT64") and not tensor.scales.any())

    operator, scope = node.operator, Scope(None, INetwork(), keeps_names=False)
    twins = {
        tensor: tensor if is_usual(tensor) else attrs.evolve(tensor, type="FLOAT32", scales=tensor.scales[:0])
        for tensor in filter(None, [*operator.inputs, *operator.outputs])
    }
    if all(map(is_usual, twins)):
        return False
    for index, (tensor, slot) in enumerate(zip(operator.inputs, node.values, strict=True)):
        if not (tensor and isinstance(slot, OutputSlot)):
            continue
        info, known = (slot.info, known_value(slot)) if is_usual(tensor) else (TensorInfo(slot.info.shape), None)
        twin = scope.network.add_constant(known) if known else scope.network.add_input(str(index), info)
        scope.values[twins[tensor]] = twin
    inputs, outputs = [tensor and twins[tensor] for tensor in operator.inputs], [twins[t] for t in operator.outputs]
    with suppress(Refusal, *SYMPTOMS):
        return bool(converted(Node(attrs.evolve(operator, inputs=inputs, outputs=outputs), scope), ()))
    return False


def _lack_in_input(node: Node, tensor: Tensor, value: Value | None) -> str | None:
    if tensor.type == "RESOURCE" or not isinstance(value, OutputSlot):
        return None
    if tensor.type == "COMPLEX64" and node.name in _TAKES_COMPLEX and value.info.data_type.is_float:
        return None
    is_taken = node.name in _TAKES_PACKED.get(tensor.type, [node.name])
    if tensor.type in BITS and not (is_taken and value.info.is_declared):
        return f"{'an input' if value.info.is_declared else 'a computed input'} of type {tensor.type}"
    if tensor.blocks and node.name in _TAKES_BLOCKS and node.operator.inputs.index(tensor) == 1:
        return None
    return unsupported_feature(tensor)


def _lack_in_output(node: Node, tensor: Tensor, is_exposed: bool) -> str | None:
    if tensor.type == "RESOURCE" or (tensor.type == "COMPLEX64" and node.name in _TAKES_COMPLEX and not is_exposed):
        return None
    if tensor.type in BITS and (is_exposed or node.name not in MOVERS):
        return f"an output of type {tensor.type}"
    return unsupported_feature(tensor)


def _conformed(node: Node, value: Value, tensor: Tensor) -> Value:
    """Give a result the quantization that the file states for it.

    Kernels that only move data copy it as it is, even where the file states another quantization.
    """
    if isinstance(value, Resource) or unsupported_feature(tensor):
        return value
    stated = info_of(tensor)
    if value.info.data_type != stated.data_type:
        node.refuse(f"an output of {stated.data_type} where its inputs give {value.info.data_type}")
    return node.scope.relabelled(value, stated.quantization) if stated.quantization else value
