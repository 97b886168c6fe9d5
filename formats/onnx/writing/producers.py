"""Finding the node behind a tensor of a finished graph."""

from netwright.formats.onnx.writing.graph import Graph, Node, Value

_LOOKED_THROUGH = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")
"""ONNX Runtime moves a DequantizeLinear past these."""


class Producers:
    """The nodes of StandIns are left out, since they are written as they came."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = {value: node for node in graph.nodes if not node.states_types for value in node.outputs if value}

    def of(self, value: Value | None) -> Node | None:
        return self._nodes.get(value.origin) if value else None

    def dequantizer_of(self, value: Value | None) -> Node | None:
        node = self.of(value)
        while node and node.op_type in _LOOKED_THROUGH:
            node = self.of(node.inputs[0])
        return node if node and node.op_type == "DequantizeLinear" else None
