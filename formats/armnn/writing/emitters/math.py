"""Writes the layers that work element by element, casts, quantization and reductions."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.armnn.schema import ENUMS
from netwright.formats.armnn.writing.graph import Graph, Tensor
from netwright.formats.armnn.writing.helpers import IMAGE_RANK, around, combined, of_equal_rank, relabelled, transposed
from netwright.formats.armnn.writing.registry import decomposes, emits, output_info
from netwright.formats.armnn.writing.support import NARROW, NEW, is_per_axis
from netwright.formats.common.conversion import Refusal
from netwright.strategies.decompositions.helpers import as_type

_SPELLINGS = {
    "absolute": "Abs",
    "negative": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "squared_difference": "SqDiff",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "and": "LogicalAnd",
    "or": "LogicalOr",
    "product": "Prod",
}
"""The other operations have our names, but for capitals and underscores."""
_MISREAD = "SoftReLu", "Gelu"
"""Every release reads the first as Sigmoid, and those up to 23.08 also the second."""
_ONLY_NEW = frozenset({"Log", "Sin", "Ceil", "LogicalNot", "SqDiff", "Power", "Sum", "Prod"})


def _named(graph: Graph, enum: str, choice: str) -> str:
    """Find the member of one of the schema's enums that stands for our operation, or raise `Refusal`."""
    wanted = _SPELLINGS.get(choice, choice).replace("_", "").lower()
    name = next((each for each in ENUMS[enum] if each.lower() == wanted), None)
    if name is None or name in _MISREAD:
        raise Refusal(f"it has no {choice}")
    if graph.is_old and name in _ONLY_NEW:
        raise Refusal(f"it has no {choice}; save for release {NEW}")
    return name


def _operands(graph: Graph, layer: Layer) -> list[Tensor]:
    left, right = graph.read(layer.source(0)), graph.read(layer.source(1))
    if left.info.data_type is not right.info.data_type or is_per_axis(right.info.quantization):
        raise Refusal(f"it cannot combine {left.info} with {right.info}")
    return of_equal_rank(graph, left, right)


def _require_real(tensor: Tensor, operation: str) -> None:
    if not (tensor.info.data_type.is_float or tensor.info.quantization):
        raise Refusal(f"its {operation} of {tensor.info.data_type} would round or saturate; cast to float32")


@emits(L.ActivationDescriptor)
def activation(graph: Graph, layer: Layer, descriptor: L.ActivationDescriptor) -> Tensor:
    function, input = _named(graph, "ActivationFunction", descriptor.function), graph.read(layer.source())
    if descriptor.bounds and not (input.info.data_type.is_float or input.info.quantization):
        low, high = np.clip(np.trunc(descriptor.bounds), *input.info.data_type.integer_range)
        return combined(graph, "Minimum", combined(graph, "Maximum", input, low), high)
    a, b = (descriptor.beta, descriptor.alpha) if function == "BoundedReLu" else (descriptor.alpha, descriptor.beta)
    return graph.add("Activation", [input], output_info(layer), activationFunction=function, a=a, b=b)


@emits(L.ElementwiseUnaryDescriptor)
def unary(graph: Graph, layer: Layer, descriptor: L.ElementwiseUnaryDescriptor) -> Tensor:
    input, info, operation = graph.read(layer.source()), output_info(layer), descriptor.operation
    if input.info.data_type is DataType.INT32 and operation in ("negative", "absolute", "square"):
        result = combined(graph, "Mul", input, input if operation == "square" else -1)
        return combined(graph, "Maximum", input, result) if operation == "absolute" else result
    if operation != "logical_not":
        _require_real(input, operation)
    if operation == "floor":
        return graph.add("Floor", [input], info)
    if operation == "square":
        return graph.add("Activation", [input], info, activationFunction="Square")
    name = _named(graph, "UnaryOperation", operation)
    if not graph.is_old:
        return graph.add("ElementwiseUnary", [input], info, operation=name)
    # 20.08's deserializer fails on a layer that reads from an ElementwiseUnary.
    if name == "Rsqrt":
        return graph.add(name, [input], info)
    if name != "Exp":
        return graph.add("Activation", [input], info, activationFunction="Linear" if name == "Neg" else name, a=-1)
    if info.data_type is not DataType.FLOAT32:
        raise Refusal(f"it has exp for float32 only; save for release {NEW}")
    sides = input, combined(graph, "Mul", input, -1)
    rising, falling = (graph.add("Activation", [each], info, activationFunction="Sigmoid") for each in sides)
    return combined(graph, "Div", rising, falling)


@emits(L.ElementwiseBinaryDescriptor)
def binary(graph: Graph, layer: Layer, descriptor: L.ElementwiseBinaryDescriptor) -> Tensor:
    operation, (left, right) = _named(graph, "BinaryOperation", descriptor.operation), _operands(graph, layer)
    if operation in ("Power", "SqDiff") or (left.info.data_type in NARROW and operation not in ("Maximum", "Minimum")):
        _require_real(left, descriptor.operation)
    return combined(graph, operation, left, right, output_info(layer))


@emits(L.PreluDescriptor)
def prelu(graph: Graph, layer: Layer, _: L.PreluDescriptor) -> Tensor:
    return graph.add("Prelu", _operands(graph, layer), output_info(layer))


@emits(L.ComparisonDescriptor, L.LogicalBinaryDescriptor)
def boolean(graph: Graph, layer: Layer, descriptor: L.ComparisonDescriptor | L.LogicalBinaryDescriptor) -> Tensor:
    kind = "Comparison" if descriptor.operation == "xor" else layer.type_name
    operation = "NotEqual" if descriptor.operation == "xor" else _named(graph, f"{kind}Operation", descriptor.operation)
    return graph.add(kind, _operands(graph, layer), output_info(layer), operation=operation)


@emits(L.QuantizeDescriptor)
def quantize(graph: Graph, layer: Layer, _: L.QuantizeDescriptor) -> Tensor:
    return graph.add("Quantize", [graph.read(layer.source())], output_info(layer))


@emits(L.DequantizeDescriptor)
def dequantize(graph: Graph, layer: Layer, _: L.DequantizeDescriptor) -> Tensor:
    input, info = graph.read(layer.source()), output_info(layer)
    if input.info.data_type is info.data_type:
        return input
    return graph.add("Cast" if input.info.data_type is DataType.FLOAT32 else "Dequantize", [input], info)


@emits(L.ReinterpretDescriptor)
def reinterpret(graph: Graph, layer: Layer, descriptor: L.ReinterpretDescriptor) -> Tensor:
    return relabelled(graph, graph.read(layer.source()), descriptor.quantization)


@emits(L.CastDescriptor)
def cast(graph: Graph, layer: Layer, descriptor: L.CastDescriptor) -> Tensor:
    input, info = relabelled(graph, graph.read(layer.source()), None), output_info(layer)
    old, new = input.info.data_type, descriptor.data_type
    if old is new:
        return input
    if new is DataType.BOOL:
        zero = graph.constant(np.zeros([1] * info.rank, old.numpy))
        return graph.add("Comparison", [input, zero], info, operation="NotEqual")
    if old in NARROW and new.is_float and graph.is_old:
        return graph.add("Dequantize", [input], info)
    if old.is_integer and new in NARROW and not np.can_cast(old.numpy, new.numpy):
        raise Refusal(f"its Cast from {old} to {new} saturates instead of wrapping")
    if old.is_float and new.is_integer:  # Arm NN rounds down, so it is given whole numbers
        parts = (combined(graph, "Maximum", each, 0) for each in (input, combined(graph, "Mul", input, -1)))
        above, below = (graph.add("Floor", [each], each.info) for each in parts)
        input = combined(graph, "Sub", above, below)
    return graph.add("Cast", [input], info)


@emits(L.ReduceDescriptor)
def reduce(graph: Graph, layer: Layer, descriptor: L.ReduceDescriptor) -> Tensor:
    operation, input = _named(graph, "ReduceOperation", descriptor.operation), graph.read(layer.source())
    axes = sorted(descriptor.reduced_axes(layer.source().info.rank))
    keeps, info = descriptor.keep_dims, output_info(layer)
    if operation not in ("Max", "Min"):
        _require_real(input, descriptor.operation)
    if not axes or len(input.shape) > IMAGE_RANK or (graph.is_old and operation != "Mean"):
        count, kept = math.prod(input.shape[axis] for axis in axes), math.prod(info.static_shape)
        order = [axis for axis in range(len(input.shape)) if axis not in axes] + axes
        input = graph.reshaped(transposed(graph, input, order), (kept, count, 1, 1))
        axes, keeps, info = [1], True, info.with_shape((kept, 1, 1, 1))
    if operation == "Mean":
        return graph.add("Mean", [input], info, axis=axes, keepDims=keeps)
    if graph.is_old and operation == "Max":
        window = {"poolHeight": input.shape[1], "poolWidth": 1, "strideX": 1, "strideY": 1}
        return graph.add("Pooling2d", [input], info, poolType="Max", dataLayout="NHWC", **window)
    return graph.add("Reduce", [input], info, axis=axes, keepDims=keeps, reduceOperation=operation)


@emits(L.ArgMinMaxDescriptor)
def arg_min_max(graph: Graph, layer: Layer, descriptor: L.ArgMinMaxDescriptor) -> Tensor:
    input, info = graph.read(layer.source()), output_info(layer)
    if descriptor.select_last:
        raise Refusal("it finds the first of equal elements only")
    if graph.is_old and input.info.data_type is DataType.INT32:
        raise Refusal(f"its ArgMinMax would round int32; cast to float32, or save for release {NEW}")
    axis = descriptor.axis % len(input.shape)
    if info.data_type is DataType.INT64 and descriptor.keep_dims and len(input.shape) > 1:
        # int64 cannot be reshaped, so the input brings the axis that remains.
        input = graph.reshaped(input, (*input.shape[: axis + 1], 1, *input.shape[axis + 1 :]))
    elif len(input.shape) > IMAGE_RANK and info.data_type is not DataType.INT64:
        input, axis = graph.reshaped(input, around(input.shape, axis)), 1
    found = output_info(layer, input.shape[:axis] + input.shape[axis + 1 :])
    return graph.add("ArgMinMax", [input], found, argMinMaxFunction=descriptor.function.capitalize(), axis=axis)


# The coefficients of x, x^3 and so on in a minimax fit of the logit of the normal distribution function.
# The polynomial rises everywhere, and Gelu is within 7e-8 of its true value.
_NORMAL_LOGIT = 1.59576899, 0.0726678227, -6.59094928e-5, -1.10555892e-4, 7.94622759e-6, -2.6729381e-7, 3.61872825e-9


@decomposes(L.ActivationDescriptor)
def soft_relu_by_log_softmax(descriptor: L.ActivationDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Compute SoftReLu as relu(x) - log_softmax([-|x|, 0])[1]. Both releases read it as Sigmoid; 20.08 has no Log."""
    if descriptor.function != "soft_relu" or input.info.quantization:
        return None
    pairs = L.pad(L.reshape(L.minimum(input, 0) - L.relu(input), (-1, 1)), [(0, 0), (0, 1)])
    return L.relu(input) - L.reshape(
        L.strided_slice(L.log_softmax(pairs), [0, 1], [input.info.size, 2]), input.info.shape
    )


@decomposes(L.ActivationDescriptor)
def gelu_by_sigmoid(descriptor: L.ActivationDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Compute Gelu as x * sigmoid(polynomial(x)). 23.08 reads it as Sigmoid, and no release has Erf."""
    if descriptor.function != "gelu" or input.info.quantization:
        return None
    x = as_type(input, DataType.FLOAT32)  # float16 cannot hold the last coefficients
    square = L.square(x)
    factor = square * _NORMAL_LOGIT[-1] + _NORMAL_LOGIT[-2]
    for coefficient in _NORMAL_LOGIT[-3::-1]:
        factor = factor * square + coefficient
    return as_type(x * L.sigmoid(x * factor), input.info.data_type)
