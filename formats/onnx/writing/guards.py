"""Keeping apart the nodes that ONNX Runtime's default optimizer would merge into something with other results."""

from netwright.formats.onnx.writing.graph import Graph, Node, Value
from netwright.formats.onnx.writing.producers import Producers


def add_guards(graph: Graph) -> None:
    """The guard is a Max of one operand, which copies it."""
    producers = Producers(graph)
    for node in graph.nodes_added_again():
        node.inputs = [graph.op("Max", v) if v and _merges(node, v, producers) else v for v in node.inputs]


def _merges(node: Node, operand: Value, producers: Producers) -> bool:
    if node.op_type == "QuantizeLinear" and operand is node.inputs[0]:
        # Two quantizations in a row become one, whose steps are those of neither.
        earlier = producers.dequantizer_of(operand)
        is_computed = earlier and (stored := earlier.inputs[0]) and stored.constant is None
        return bool(earlier and is_computed and list(earlier.inputs[1:]) != list(node.inputs[1:]))
    if node.op_type == "Mul" and operand.data_type.is_integer:
        # (1 / a) * b becomes b / a, for integers too.
        division = producers.of(operand)
        return bool(division and division.op_type == "Div" and (top := division.inputs[0]) and _is_one(top))
    return False


def _is_one(value: Value) -> bool:
    return value.constant is not None and value.constant.size == 1 and value.constant.item() == 1
