"""Simplifies a subgraph once its operators are emitted."""

from collections import Counter

from netwright.formats.tflite.schema import ACTIVATIONS
from netwright.formats.tflite.writing.graph import Graph, Operator

_FUSED = ("RELU", "RELU_N1_TO_1", "RELU6")
_FUSING = (
    *("ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D"),
)
_CALLS = ("IF", "WHILE")


def _has_effect(operator: Operator) -> bool:
    updates = any(tensor and tensor.is_variable for tensor in operator.inputs)
    return updates or operator.is_custom or operator.name in _CALLS or not operator.outputs


def drop_unused(graph: Graph) -> None:
    """Remove the operators that have no effect and that no output depends on."""
    needed, kept = set(graph.outputs), []
    for operator in reversed(graph.operators):
        if _has_effect(operator) or not needed.isdisjoint(operator.outputs):
            kept.append(operator)
            needed.update(filter(None, operator.inputs))
    graph.operators = kept[::-1]


def fuse_activations(graph: Graph) -> None:
    """Fold each ReLU into the operator before it, if that can apply one and nothing else reads its result."""
    readers = Counter([*graph.outputs, *(tensor for operator in graph.operators for tensor in operator.inputs)])
    fusing = {
        operator.outputs[0]: operator
        for operator in graph.operators
        if operator.name in _FUSING and not operator.is_custom and not operator.options.get("fused_activation_function")
        if readers[operator.outputs[0]] == 1
    }
    kept = []
    for operator in graph.operators:
        input = operator.inputs[0] if operator.name in _FUSED and not operator.is_custom else None
        if input in fusing and input.info.quantization == operator.outputs[0].info.quantization:
            fusing[input].options["fused_activation_function"] = ACTIVATIONS.index(operator.name)
            fusing[input].outputs = operator.outputs
        else:
            kept.append(operator)
    graph.operators = kept
