"""Converts FusedConv and FusedGemm: a standard operator, and an activation."""

from onnx import helper

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.reading.node import Converter, Node, converts
from netwright.formats.onnx.reading.operators.activation import ACTIVATIONS
from netwright.formats.onnx.reading.operators.convolution import convolution
from netwright.formats.onnx.reading.operators.linalg import gemm
from netwright.formats.onnx.reading.operators.microsoft.signatures import DOMAIN, refuse_others

_FUNCTIONS = {**ACTIVATIONS, "Clip": (L.ActivationFunction.BOUNDED_RELU, "min", "max")}
_OF_CONV = "auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"
_OF_GEMM = "alpha", "beta", "transA", "transB"


@converts("FusedConv", domain=DOMAIN)
def fused_convolution(node: Node) -> OutputSlot:
    refuse_others(node, 4, (*_OF_CONV, "activation", "activation_params"))
    result = _standard(node, "Conv", convolution)
    if (addend := node.optional(3)) is not None:
        result += addend
    if not node.has("activation"):
        return result
    (function, *names), given = node.choice("activation", _FUNCTIONS), node.reals("activation_params", ())
    require(len(given) >= len(names), f"{node.text('activation')} needs {len(names)} activation_params")
    return L.activation(result, function, *given[: len(names)])


@converts("FusedGemm", domain=DOMAIN)
def fused_gemm(node: Node) -> OutputSlot:
    refuse_others(node, 3, (*_OF_GEMM, "activation", "activation_alpha", "activation_beta", "activation_gamma"))
    result = _standard(node, "Gemm", gemm)
    if not node.has("activation"):
        return result
    function, *names = node.choice("activation", _FUNCTIONS)
    return L.activation(result, function, *(node.real(f"activation_{name}") for name in names))


def _standard(node: Node, op_type: str, converter: Converter) -> OutputSlot:
    """Convert the node as ONNX's own operator, whose definition has the defaults of its attributes."""
    proto = helper.make_node(op_type, node.proto.input[:3], node.proto.output)
    proto.attribute.extend(node.proto.attribute)
    result = converter(Node(proto, node.scope))
    assert isinstance(result, OutputSlot)
    return result
