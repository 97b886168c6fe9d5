"""Layers that work element by element, and reductions."""

import numpy as np

from netwright import layers as L
from netwright.core import InvalidArgumentError, OutputSlot
from netwright.formats.armnn.reading.node import Node
from netwright.formats.armnn.reading.registry import converts
from netwright.formats.armnn.reading.tensors import data_type_of, quantization_of

# By the name of an operation, or of a layer that had it built in.
_BINARY = {
    **dict.fromkeys(("Add", "Addition"), L.add),
    **dict.fromkeys(("Sub", "Subtraction"), L.subtract),
    **dict.fromkeys(("Mul", "Multiplication"), L.multiply),
    **dict.fromkeys(("Div", "Division"), L.divide),
    "Maximum": L.maximum,
    "Minimum": L.minimum,
    "SqDiff": L.squared_difference,
    "Power": L.power,
    "FloorDiv": L.floor_divide,
    "Prelu": L.prelu,
}
_BOOLEAN = {
    "Equal": L.equal,
    "NotEqual": L.not_equal,
    "Greater": L.greater,
    "GreaterOrEqual": L.greater_equal,
    "Less": L.less,
    "LessOrEqual": L.less_equal,
    "LogicalAnd": L.logical_and,
    "LogicalOr": L.logical_or,
}
_UNARY = {"Abs": "absolute", "Neg": "negative", "LogicalNot": "logical_not"}
_ACTIVATIONS = {"SoftReLu": "soft_relu", "HardSwish": "hard_swish", "LeakyReLu": "leaky_relu"}


def _operation(node: Node) -> str:
    return str(node.descriptor.operation) if node.record.has("descriptor") else node.kind


@converts("ElementwiseBinary", "Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum", "Prelu")
def binary(node: Node) -> OutputSlot:
    return _BINARY[_operation(node)](node.input(0), node.input(1), requantize=node.requantize)


@converts("Comparison", "Equal", "Greater", "LogicalBinary")
def boolean(node: Node) -> OutputSlot:
    return _BOOLEAN[_operation(node)](node.input(0), node.input(1))


@converts("ElementwiseUnary", "Abs", "Rsqrt", "Floor")
def unary(node: Node) -> OutputSlot:
    return _unary(node, _operation(node))


def _unary(node: Node, operation: str) -> OutputSlot:
    return L.elementwise_unary(node.input(), _UNARY.get(operation, operation.lower()), requantize=node.requantize)


@converts("Activation")
def activation(node: Node) -> OutputSlot:
    function, a, b = node.descriptor.activationFunction, node.descriptor.a, node.descriptor.b
    if function in ("Abs", "Sqrt", "Square"):
        return _unary(node, function)
    if function == "BoundedReLu":
        return L.bounded_relu(node.input(), lower=b, upper=a, requantize=node.requantize)
    used = {"TanH": (a, b), "Linear": (a, b), "LeakyReLu": (a,), "Elu": (a,)}.get(function, ())
    return L.activation(node.input(), _ACTIVATIONS.get(function, function.lower()), *used, requantize=node.requantize)


@converts("Reduce", "Mean")
def reduce(node: Node) -> OutputSlot:
    descriptor = node.descriptor
    operation = descriptor.reduceOperation if node.kind == "Reduce" else "Mean"
    return L.reduce(
        node.input(),
        "product" if operation == "Prod" else operation.lower(),
        np.unique(descriptor.axis.view(np.int32)).tolist() or None,
        keep_dims=descriptor.keepDims,
        requantize=node.requantize,
    )


@converts("ArgMinMax")
def arg_min_max(node: Node) -> OutputSlot:
    search = L.argmax if node.descriptor.argMinMaxFunction == "Max" else L.argmin
    return search(node.input(), node.descriptor.axis, index_type=data_type_of(node.infos[0]))


@converts("Quantize")
def quantize(node: Node) -> OutputSlot:
    quantization = quantization_of(node.infos[0])
    if quantization is None:
        raise InvalidArgumentError("its output slot has no quantization")
    return L.quantize(node.input(), quantization, data_type_of(node.infos[0]))


@converts("Dequantize")
def dequantize(node: Node) -> OutputSlot:
    return L.dequantize(node.input(), data_type_of(node.infos[0]))


@converts("Cast")
def cast(node: Node) -> OutputSlot:
    """Scales play no part on either side."""
    input = node.input()
    return L.cast(L.reinterpret(input) if input.info.quantization else input, data_type_of(node.infos[0]))
