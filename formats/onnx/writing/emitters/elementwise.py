"""Writes arithmetic, comparisons, logic, bit operations and selection on single elements."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import DataType, dims
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits, emits_stored

_U, _B, _C = L.UnaryOperation, L.BinaryOperation, L.ComparisonOperation

_UNARY = {_U.ABSOLUTE: "Abs", _U.NEGATIVE: "Neg", _U.ROUND_EVEN: "Round", _U.LOGICAL_NOT: "Not"}
"""The other operators are named as our operations are."""
_BINARY = {_B.ADD: "Add", _B.SUBTRACT: "Sub", _B.MULTIPLY: "Mul", _B.DIVIDE: "Div", _B.POWER: "Pow"}
_STRICT = {_C.GREATER: "Greater", _C.GREATER_EQUAL: "Greater", _C.LESS: "Less", _C.LESS_EQUAL: "Less"}
_DIRECTIONS = {L.BitwiseOperation.SHIFT_LEFT: "LEFT", L.BitwiseOperation.SHIFT_RIGHT: "RIGHT"}


@emits(L.ElementwiseUnaryDescriptor)
def unary(graph: Graph, descriptor: L.ElementwiseUnaryDescriptor, x: Value) -> Value:
    op, data_type = graph.op, x.data_type
    match descriptor.operation:
        case _U.SQUARE:
            return op("Mul", x, x)
        case _U.RSQRT:
            return op("Reciprocal", op("Sqrt", x))
        case _U.LOG1P | _U.EXPM1:
            formula = _log1p if descriptor.operation is _U.LOG1P else _expm1
            return graph.cast(formula(graph, graph.widened(x)), data_type)
        case _U.NEGATIVE if data_type.numpy.kind == "u":
            return op("Sub", 0, x)
        case _U.FLOOR | _U.CEIL | _U.ROUND_EVEN if not data_type.is_float:
            return x
        case _U.BITWISE_NOT if graph.opset < 18:
            return op("Sub", ~np.zeros((), data_type.numpy), x)
        case _U.IS_INF | _U.IS_NAN:
            return op("IsInf" if descriptor.operation is _U.IS_INF else "IsNaN", graph.widened(x))
    return op(_UNARY.get(descriptor.operation) or descriptor.operation.title().replace("_", ""), x)


def _log1p(graph: Graph, x: Value) -> Value:
    """Compute log(1 + x) as log(u) * x / (u - 1) with u = 1 + x. This formula of Kahan's cancels the rounding of u."""
    op = graph.op
    rounded = op("Sub", total := op("Add", x, 1), 1)
    corrected = op("Mul", op("Log", total), op("Div", x, rounded))
    return op("Where", op("Equal", rounded, 0), x, op("Where", op("Equal", rounded, x), op("Log", total), corrected))


def _expm1(graph: Graph, x: Value) -> Value:
    """Compute exp(x) - 1. Near zero, a series replaces the difference, which would cancel."""
    op = graph.op
    series = op("Add", op("Div", x, 12), 1)
    for order in range(11, 1, -1):
        series = op("Add", op("Mul", series, op("Div", x, order)), 1)
    return op("Where", op("Less", op("Abs", x), 0.25), op("Mul", x, series), op("Sub", op("Exp", x), 1))


@emits(L.ElementwiseBinaryDescriptor)
def binary(graph: Graph, descriptor: L.ElementwiseBinaryDescriptor, a: Value, b: Value) -> Value:
    op, data_type = graph.op, a.data_type
    match descriptor.operation:
        case _B.MAXIMUM | _B.MINIMUM:
            if not dims.same_shape(a.info.shape, b.info.shape) or data_type is DataType.FLOAT64:
                graph.require(8, "this Max or Min")
            return op("Max" if descriptor.operation is _B.MAXIMUM else "Min", a, b)
        case _B.SQUARED_DIFFERENCE:
            return op("Mul", difference := op("Sub", a, b), difference)
        case _B.FLOOR_DIVIDE if data_type.is_float:
            quotient = op("Div", graph.cast(a, DataType.FLOAT64), graph.cast(b, DataType.FLOAT64))
            return graph.cast(op("Floor", quotient), data_type)
        case _B.FLOOR_DIVIDE:
            quotient = op("Div", a, b)
            is_too_high = op("Not", op("Equal", op("Sub", a, op("Mul", quotient, b)), op("Mod", a, b)))
            return op("Sub", quotient, graph.cast(is_too_high, data_type))
        case _B.MOD if data_type.is_float:
            rest = op("Mod", a, b, fmod=1)
            return op("Where", op("Less", op("Mul", op("Sign", rest), op("Sign", b)), 0), op("Add", rest, b), rest)
        case _B.FMOD if data_type.is_integer and data_type.numpy.itemsize == 8:
            return op("Sub", a, op("Mul", op("Div", a, b), b))  # ONNX Runtime's Mod goes through float64
        case _B.MOD | _B.FMOD:
            return op("Mod", a, b, fmod=int(descriptor.operation is _B.FMOD))
        case _B.ATAN2:
            return graph.cast(_atan2(graph, graph.widened(a), graph.widened(b)), data_type)
    return op(_BINARY[descriptor.operation], a, b)


def _atan2(graph: Graph, y: Value, x: Value) -> Value:
    op = graph.op

    def is_negative(value: Value) -> Value:
        return op("Less", op("Add", value, op("Reciprocal", value)), 0)  # true of -0.0 too

    height, width = op("Abs", y), op("Abs", x)
    slope = op("Where", op("Equal", height, width), op("Sign", height), op("Div", height, width))
    angle = op("Atan", slope)
    angle = op("Where", is_negative(x), op("Sub", math.pi, angle), angle)
    return op("Mul", angle, op("Sub", 1, op("Mul", graph.cast(is_negative(y), y.data_type), 2)))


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


@emits_stored(L.WhereDescriptor)
def where(graph: Graph, descriptor: L.WhereDescriptor, condition: Value, if_true: Value, if_false: Value) -> Value:
    if if_true.data_type is DataType.UINT64:  # ONNX Runtime has no kernel, and the casts keep every bit
        signed = (graph.cast(each, DataType.INT64) for each in (if_true, if_false))
        return graph.cast(graph.op("Where", condition, *signed), DataType.UINT64)
    return graph.op("Where", condition, if_true, if_false)
