"""Comparisons, logic, bit operations and selection."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import Quantized, emits

_C, _B = L.ComparisonOperation, L.BitwiseOperation
_STRICT = {_C.GREATER: "Greater", _C.GREATER_EQUAL: "Greater", _C.LESS: "Less", _C.LESS_EQUAL: "Less"}
_DIRECTIONS = {_B.SHIFT_LEFT: "LEFT", _B.SHIFT_RIGHT: "RIGHT"}


def _equal(graph: Graph, left: Value, right: Value) -> Value:
    if graph.opset >= 11 or not left.data_type.is_float:
        return graph.op("Equal", left, right)
    # Only NaN is neither above minus infinity nor below infinity.
    numbers = [graph.op("Or", graph.op("Less", x, np.inf), graph.op("Greater", x, -np.inf)) for x in (left, right)]
    differ = graph.op("Or", graph.op("Less", left, right), graph.op("Greater", left, right))
    return graph.op("And", graph.op("And", *numbers), graph.op("Not", differ))


@emits(L.ComparisonDescriptor)
def comparison(graph: Graph, descriptor: L.ComparisonDescriptor, left: Value, right: Value) -> Value:
    match operation := descriptor.operation:
        case _C.EQUAL:
            return _equal(graph, left, right)
        case _C.NOT_EQUAL:
            return graph.op("Not", _equal(graph, left, right))
        case _C.GREATER | _C.LESS:
            return graph.op(_STRICT[operation], left, right)
    if graph.opset >= 12:
        return graph.op(f"{_STRICT[operation]}OrEqual", left, right)
    return graph.op("Or", graph.op(_STRICT[operation], left, right), _equal(graph, left, right))


@emits(L.LogicalBinaryDescriptor)
def logical_binary(graph: Graph, descriptor: L.LogicalBinaryDescriptor, left: Value, right: Value) -> Value:
    return graph.op(descriptor.operation.title(), left, right)


@emits(L.BitwiseBinaryDescriptor)
def bitwise_binary(graph: Graph, descriptor: L.BitwiseBinaryDescriptor, left: Value, right: Value) -> Value:
    if descriptor.operation not in _DIRECTIONS:
        return graph.op(f"Bitwise{descriptor.operation.title()}", left, right)
    shifted = graph.op("BitShift", left, right, direction=_DIRECTIONS[descriptor.operation])
    width = 8 * left.data_type.numpy.itemsize
    if graph.opset >= 28 or (right.constant is not None and right.constant.max(initial=0) < width):
        return shifted
    # Before opset 28, ONNX leaves open what a shift by the width or more gives.
    return graph.op("Mul", shifted, graph.cast(graph.op("Less", right, width), left.data_type))


@emits(L.WhereDescriptor, quantized=Quantized.STORED)
def where(graph: Graph, descriptor: L.WhereDescriptor, condition: Value, if_true: Value, if_false: Value) -> Value:
    if if_true.data_type is DataType.UINT64:  # ONNX Runtime has no kernel, and the casts keep every bit
        signed = (graph.cast(each, DataType.INT64) for each in (if_true, if_false))
        return graph.cast(graph.op("Where", condition, *signed), DataType.UINT64)
    return graph.op("Where", condition, if_true, if_false)
