"""Layers that work element by element, and reductions."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.armnn.writing.arranging import (
    IMAGE_RANK,
    around,
    combined,
    of_equal_rank,
    relabelled,
    transposed,
)
from netwright.formats.armnn.writing.graph import Graph, Tensor
from netwright.formats.armnn.writing.registry import emits, output_info
from netwright.formats.armnn.writing.support import NARROW, NEW
from netwright.formats.common.conversion import Refusal

# Every release reads SoftReLu as Sigmoid, and those up to 23.08 also Gelu.
_ACTIVATIONS = {
    "relu": "ReLu",
    "bounded_relu": "BoundedReLu",
    "leaky_relu": "LeakyReLu",
    "linear": "Linear",
    "sigmoid": "Sigmoid",
    "tanh": "TanH",
    "elu": "Elu",
    "hard_swish": "HardSwish",
}
_UNARY = {
    "absolute": "Abs",
    "negative": "Neg",
    "sqrt": "Sqrt",
    "rsqrt": "Rsqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "ceil": "Ceil",
    "logical_not": "LogicalNot",
}
_BINARY = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Maximum",
    "minimum": "Minimum",
    "squared_difference": "SqDiff",
    "power": "Power",
}
_COMPARISONS = {
    "equal": "Equal",
    "not_equal": "NotEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
}
_CONNECTIVES = {"and": "LogicalAnd", "or": "LogicalOr"}
_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "max": "Max", "min": "Min", "product": "Prod"}
_SINCE_OLD = frozenset({"Log", "Sin", "Ceil", "LogicalNot", "SqDiff", "Power", "Sum", "Prod"})


def _named(graph: Graph, names: dict[str, str], choice: str) -> str:
    if choice not in names:
        raise Refusal(f"it has no {choice}")
    if graph.is_old and names[choice] in _SINCE_OLD:
        raise Refusal(f"it has no {choice}; save for release {NEW}")
    return names[choice]


def _operands(graph: Graph, layer: Layer) -> list[Tensor]:
    left, right = graph.read(layer.source(0)), graph.read(layer.source(1))
    if left.info.data_type is not right.info.data_type or (
        right.info.quantization and right.info.quantization.axis is not None
    ):
        raise Refusal(f"it cannot combine {left.info} with {right.info}")
    return of_equal_rank(graph, left, right)


def _require_real(tensor: Tensor, operation: str) -> None:
    if not (tensor.info.data_type.is_float or tensor.info.quantization):
        raise Refusal(f"its {operation} of {tensor.info.data_type} would round or saturate; cast to float32")


@emits(L.ActivationDescriptor)
def activation(graph: Graph, layer: Layer, descriptor: L.ActivationDescriptor) -> Tensor:
    function, input = _named(graph, _ACTIVATIONS, descriptor.function), graph.read(layer.source())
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
    name = _named(graph, _UNARY, operation)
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
    operation, (left, right) = _named(graph, _BINARY, descriptor.operation), _operands(graph, layer)
    if operation in ("Power", "SqDiff") or (left.info.data_type in NARROW and operation not in ("Maximum", "Minimum")):
        _require_real(left, descriptor.operation)
    return combined(graph, operation, left, right, output_info(layer))


@emits(L.PreluDescriptor)
def prelu(graph: Graph, layer: Layer, _: L.PreluDescriptor) -> Tensor:
    return graph.add("Prelu", _operands(graph, layer), output_info(layer))


@emits(L.ComparisonDescriptor)
def comparison(graph: Graph, layer: Layer, descriptor: L.ComparisonDescriptor) -> Tensor:
    operation = _COMPARISONS[descriptor.operation]
    return graph.add("Comparison", _operands(graph, layer), output_info(layer), operation=operation)


@emits(L.LogicalBinaryDescriptor)
def logical(graph: Graph, layer: Layer, descriptor: L.LogicalBinaryDescriptor) -> Tensor:
    if descriptor.operation == "xor":
        return graph.add("Comparison", _operands(graph, layer), output_info(layer), operation="NotEqual")
    operation = _CONNECTIVES[descriptor.operation]
    return graph.add("LogicalBinary", _operands(graph, layer), output_info(layer), operation=operation)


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
    operation, input = _named(graph, _REDUCTIONS, descriptor.operation), graph.read(layer.source())
    axes, keeps, info = (
        sorted(descriptor.reduced_axes(layer.source().info.rank)),
        descriptor.keep_dims,
        output_info(layer),
    )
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
