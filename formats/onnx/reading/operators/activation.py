"""Converts activation functions."""

import math

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.elementwise import on_reals

_F = L.ActivationFunction

# The function, and the attributes that are its alpha and beta.
ACTIVATIONS = {
    "Celu": (_F.CELU, "alpha"),
    "Elu": (_F.ELU, "alpha"),
    "HardSigmoid": (_F.HARD_SIGMOID, "alpha", "beta"),
    "HardSwish": (_F.HARD_SWISH,),
    "LeakyRelu": (_F.LEAKY_RELU, "alpha"),
    "Mish": (_F.MISH,),
    "Relu": (_F.RELU,),
    "Selu": (_F.SELU, "alpha", "gamma"),
    "Sigmoid": (_F.SIGMOID,),
    "Softplus": (_F.SOFT_RELU,),
    "Softsign": (_F.SOFTSIGN,),
    "Swish": (_F.SWISH, "alpha"),
    "Tanh": (_F.TANH,),
    "ThresholdedRelu": (_F.THRESHOLDED_RELU, "alpha"),
}


@converts(*ACTIVATIONS)
def activation(node: Node) -> OutputSlot:
    function, *attributes = ACTIVATIONS[node.op_type]
    return L.activation(node.input(), function, *map(node.real, attributes))


@converts("Gelu")
def gelu(node: Node) -> OutputSlot:
    return L.gelu(node.input(), approximate=node.choice("approximate", {"none": False, "tanh": True}))


@converts("PRelu")
def prelu(node: Node) -> OutputSlot:
    input, slope = node.inputs
    if node.opset < 7 and slope.info.rank == 1:
        slope = L.expand_dims(slope, range(1, input.info.rank - 1))
    return L.prelu(input, slope)


@converts("Shrink")
def shrink(node: Node) -> OutputSlot:
    limit, bias = node.real("lambd"), node.real("bias")
    return on_reals(lambda x: L.where(x < -limit, x + bias, L.where(x > limit, x - bias, 0)), node.input())


@converts("Clip")
def clip(node: Node) -> OutputSlot:
    result = node.input()
    lower, upper = node.parameter(1, "min", input_since=11), node.parameter(2, "max", input_since=11)
    # The descriptor's bounds are floats, which cannot hold every integer.
    if result.info.data_type.is_float and not isinstance(lower, OutputSlot) and not isinstance(upper, OutputSlot):
        return L.bounded_relu(result, lower[0] if lower else -math.inf, upper[0] if upper else math.inf)
    for index, limit in ((1, L.maximum), (2, L.minimum)):
        if (bound := node.optional(index)) is not None and bound.info.size != 0:
            result = limit(result, L.reshape(bound, ()) if bound.info.rank else bound)
    return result
