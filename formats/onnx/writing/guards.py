"""Keeps apart the nodes that ONNX Runtime's default optimizer would merge into something with other results."""

import numpy as np

from netwright.formats.onnx.writing.graph import Graph, Node, Value
from netwright.formats.onnx.writing.traversal import Producers


def add_guards(graph: Graph) -> None:
    """Put a Max of one operand, which copies it, between each two nodes that would be merged wrongly."""
    producers = Producers(graph)
    for node in graph.revisit_nodes():
        node.inputs = [graph.op("Max", v) if v and _merges(node, v, producers) else v for v in node.inputs]


def _merges(node: Node, operand: Value, producers: Producers) -> bool:
    """Tell whether ONNX Runtime would wrongly merge a node with the producer of this operand."""
    if node.op_type == "QuantizeLinear" and operand is node.inputs[0]:
        # Two quantizations in a row become one, whose steps are those of neither.
        earlier = producers.dequantizer_of(operand)
        is_computed = earlier and (stored := earlier.inputs[0]) and stored.constant is None
        return bool(earlier and is_computed and list(earlier.inputs[1:]) != list(node.inputs[1:]))
    if node.op_type == "Mul" and operand.data_type.is_integer:
        # (1 / a) * b becomes b / a, for integers too.
        division = producers.of(operand)
        top = division.inputs[0] if division and division.op_type == "Div" else None
        return bool(top and top.constant is not None and top.constant.size == 1 and top.constant.item() == 1)
    if node.op_type in ("Conv", "ConvTranspose", "Gemm") and operand is node.inputs[0]:
        # After a DequantizeLinear, float weights are rounded to int8, and a float bias to int32, where it can wrap.
        input, weights = map(producers.dequantizer_of, node.inputs[:2])
        return bool(input and (not weights or _bias_may_wrap(node, input, weights, producers)))
    return False


def _bias_may_wrap(node: Node, input: Node, weights: Node, producers: Producers) -> bool:
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    if bias is None or producers.dequantizer_of(bias):
        return False
    values, *scales = (each.constant if each else None for each in (bias, input.inputs[1], weights.inputs[1]))
    if values is None or scales[0] is None or scales[1] is None:
        return True
    return bool(np.abs(values).max(initial=0) >= 2.0**31 * float(scales[0].min()) * float(scales[1].min()))
