"""Products of matrices."""

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.formats.tflite.hybrid import weighted_operands
from netwright.formats.tflite.node import Node
from netwright.formats.tflite.registry import converts


@converts("FULLY_CONNECTED")
def fully_connected(node: Node) -> OutputSlot:
    node.choice("weights_format", ["DEFAULT"])
    input, shape = node.input(), node.input(1).info.shape
    require(len(shape) == 2, "its weights must be a matrix")
    if not node.option("keep_num_dims") and (input.info.rank != 2 or dims.differ(input.info.shape[1], shape[1])):
        input = L.reshape(input, (-1, shape[1]))
    asymmetric = bool(node.option("asymmetric_quantize_inputs"))
    input, weights, bias, requantize = weighted_operands(node, input, (-1,), asymmetric=asymmetric)
    return node.activated(L.fully_connected(input, weights, bias, requantize=requantize))
