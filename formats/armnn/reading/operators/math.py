"""Converts the layers that work element by element, reductions, matrix products and quantization."""

import numpy as np

from netwright import layers as L
from netwright.core import InvalidArgumentError, OutputSlot, require
from netwright.formats.armnn.reading.node import Node, converts
from netwright.formats.armnn.reading.tensors import data_type_of, quantization_of
from netwright.formats.common.conversion import Refusal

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
    return str(node.descriptor.operation) if node.entry.record.has("descriptor") else node.entry.kind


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
    operation = descriptor.reduceOperation if node.entry.kind == "Reduce" else "Mean"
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
    return search(node.input(), node.descriptor.axis, index_type=data_type_of(node.entry.infos[0]))


@converts("Quantize")
def quantize(node: Node) -> OutputSlot:
    quantization = quantization_of(node.entry.infos[0])
    if quantization is None:
        raise InvalidArgumentError("its output slot has no quantization")
    return L.quantize(node.input(), quantization, data_type_of(node.entry.infos[0]))


@converts("Dequantize")
def dequantize(node: Node) -> OutputSlot:
    return L.dequantize(node.input(), data_type_of(node.entry.infos[0]))


@converts("BatchMatMul")
def batch_matmul(node: Node) -> OutputSlot:
    """Multiply matrices. With channels last, they lie on the two axes before the channels."""
    descriptor = node.descriptor
    layout = L.DataLayout[descriptor.dataLayoutX]
    if layout is not L.DataLayout[descriptor.dataLayoutY]:
        raise Refusal("its inputs have different layouts, so their matrices lie on different axes")
    sides = (descriptor.transposeX, descriptor.adjointX), (descriptor.transposeY, descriptor.adjointY)
    require(not any(map(all, sides)), "an input is to be both transposed and adjoint")
    as_real = descriptor.adjointX or descriptor.adjointY
    operands = []
    for index, (_, is_adjoint) in enumerate(sides):
        operand = node.real(index) if as_real else node.input(index)
        if layout is L.DataLayout.NHWC:
            operand = _rolled(operand, 1)
        operands.append(L.adjugate(operand) if is_adjoint else operand)
    product = L.batch_matmul(
        operands[0],
        operands[1],
        transpose_left=descriptor.transposeX,
        transpose_right=descriptor.transposeY,
        requantize=None if as_real else node.requantize,
    )
    return _rolled(product, -1) if layout is L.DataLayout.NHWC else product


def _rolled(slot: OutputSlot, shift: int) -> OutputSlot:
    """Rotate the last three axes."""
    axes = np.arange(slot.info.rank)
    return L.transpose(slot, [*axes[:-3], *np.roll(axes[-3:], shift)])
