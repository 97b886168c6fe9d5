"""Arithmetic on each element."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import DataType, dims
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits

_U, _B = L.UnaryOperation, L.BinaryOperation

_UNARY = {
    _U.ABSOLUTE: "Abs",
    _U.NEGATIVE: "Neg",
    _U.ROUND_EVEN: "Round",
    _U.IS_NAN: "IsNaN",
    _U.IS_INF: "IsInf",
    _U.LOGICAL_NOT: "Not",
    _U.BITWISE_NOT: "BitwiseNot",
}
_BINARY = {_B.ADD: "Add", _B.SUBTRACT: "Sub", _B.MULTIPLY: "Mul", _B.DIVIDE: "Div", _B.POWER: "Pow"}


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
            return op(_UNARY[descriptor.operation], graph.widened(x))
    return op(_UNARY.get(descriptor.operation) or descriptor.operation.value.capitalize(), x)


def _log1p(graph: Graph, x: Value) -> Value:
    """Kahan's formula, which cancels the rounding of `1 + x`."""
    op = graph.op
    rounded = op("Sub", total := op("Add", x, 1), 1)
    corrected = op("Mul", op("Log", total), op("Div", x, rounded))
    return op("Where", op("Equal", rounded, 0), x, op("Where", op("Equal", rounded, x), op("Log", total), corrected))


def _expm1(graph: Graph, x: Value) -> Value:
    """Near zero, a series replaces the difference, which would cancel."""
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
