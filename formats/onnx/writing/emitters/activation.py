"""Writes activation functions."""

import math

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits

_F = L.ActivationFunction

# The operator, the opset that has it, and the attributes that take alpha and beta.
OPERATORS: dict[L.ActivationFunction, tuple[str, int, tuple[str, ...]]] = {
    _F.RELU: ("Relu", 1, ()),
    _F.LEAKY_RELU: ("LeakyRelu", 1, ("alpha",)),
    _F.THRESHOLDED_RELU: ("ThresholdedRelu", 10, ("alpha",)),
    _F.SOFT_RELU: ("Softplus", 1, ()),
    _F.SIGMOID: ("Sigmoid", 1, ()),
    _F.HARD_SIGMOID: ("HardSigmoid", 1, ("alpha", "beta")),
    _F.SOFTSIGN: ("Softsign", 1, ()),
    _F.ELU: ("Elu", 1, ("alpha",)),
    _F.SELU: ("Selu", 1, ("alpha", "gamma")),
    _F.CELU: ("Celu", 12, ("alpha",)),
    _F.HARD_SWISH: ("HardSwish", 14, ()),
    _F.MISH: ("Mish", 18, ()),
    _F.GELU: ("Gelu", 20, ()),
}


def scaled(graph: Graph, x: Value, factor: float) -> Value:
    """Multiply by a number, unless it is 1."""
    return x if factor == 1 else graph.op("Mul", x, factor)


@emits(L.ActivationDescriptor)
def activation(graph: Graph, descriptor: L.ActivationDescriptor, x: Value) -> Value:
    if descriptor.bounds and (descriptor.function is not _F.RELU or not x.data_type.is_float):
        low, high = descriptor.bounds
        if not x.data_type.is_float:
            lowest, highest = x.data_type.integer_range
            low, high = (int(min(max(bound, lowest), highest)) for bound in (low, high))
        return graph.clip(x, low, high)
    op_type, since, names = OPERATORS.get(descriptor.function, ("", math.inf, ()))
    # ONNX Runtime has few of them for float64, and ONNX's Celu is for float32 alone.
    is_plain = x.data_type is DataType.FLOAT32 or op_type in ("Relu", "Sigmoid")
    if graph.opset >= since and (is_plain or (x.data_type is not DataType.FLOAT64 and op_type != "Celu")):
        return graph.op(op_type, x, **dict(zip(names, map(float, (descriptor.alpha, descriptor.beta)), strict=False)))
    return graph.cast(_formula(graph, descriptor, graph.widened(x)), x.data_type)


def _formula(graph: Graph, descriptor: L.ActivationDescriptor, x: Value) -> Value:
    """Spell out the functions whose decompositions would be longer, or not in the form that ONNX Runtime fuses."""
    op, function, alpha, beta = graph.op, descriptor.function, descriptor.alpha, descriptor.beta
    match function:
        case _F.LINEAR:
            return op("Add", scaled(graph, x, alpha), beta) if beta else scaled(graph, x, alpha)
        case _F.TANH:
            return scaled(graph, op("Tanh", scaled(graph, x, beta)), alpha)
        case _F.LEAKY_RELU:
            return op("Where", op("Greater", x, 0), x, op("Mul", x, alpha))
        case _F.SOFT_RELU:
            return op("Add", op("Relu", x), op("Log", op("Add", op("Exp", op("Neg", op("Abs", x))), 1)))
        case _F.ELU:
            return op("Where", op("Greater", x, 0), x, op("Mul", op("Sub", op("Exp", x), 1), alpha))
        case _F.GELU:
            return op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, math.sqrt(2))), 1)), 0.5)
    if function is not _F.GELU_TANH:
        raise Refusal(f"opset {graph.opset} has no {function} of {x.data_type} that ONNX Runtime runs")
    if graph.opset >= 20 and x.data_type is DataType.FLOAT32:
        return op("Gelu", x, approximate="tanh")
    cubic = op("Add", x, op("Mul", op("Pow", x, 3), 0.044715))
    return op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi))), 1))


@emits(L.PreluDescriptor)
def prelu(graph: Graph, descriptor: L.PreluDescriptor, x: Value, alpha: Value) -> Value:
    keeps_shape = graph.output_infos[0].shape == x.info.shape
    if keeps_shape and x.data_type.is_float and x.data_type is not DataType.FLOAT64:
        return graph.op("PRelu", x, alpha)
    return graph.op("Where", graph.op("Less", x, 0), graph.op("Mul", x, alpha), x)
