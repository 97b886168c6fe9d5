"""Walks a graph: finds the node behind a tensor, lists subgraphs, and drops what is not needed."""

from collections.abc import Iterator

from netwright.formats.onnx.writing.graph import Graph, Node, Value

_LOOKED_THROUGH = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")
"""ONNX Runtime moves a DequantizeLinear past these."""


class Producers:
    """Finds the node that computes a value. The nodes of StandIns are left out, since they are written as they came."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = {value: node for node in graph.nodes if not node.states_types for value in node.outputs if value}

    def of(self, value: Value | None) -> Node | None:
        """Return the node that has `value` as an output, or None."""
        return self._nodes.get(value.origin) if value else None

    def dequantizer_of(self, value: Value | None) -> Node | None:
        """Return the DequantizeLinear that `value` comes from, perhaps through reshapes and transposes, or None."""
        node = self.of(value)
        while node and node.op_type in _LOOKED_THROUGH:
            node = self.of(node.inputs[0])
        return node if node and node.op_type == "DequantizeLinear" else None


def _subgraphs(node: Node) -> Iterator[Graph]:
    for value in node.attributes.values():
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Graph))


def all_graphs(graph: Graph) -> Iterator[Graph]:
    """Yield a graph, and then its subgraphs at every depth."""
    yield graph
    for node in graph.nodes:
        for inner in _subgraphs(node):
            yield from all_graphs(inner)


def prune(graph: Graph) -> set[Value]:
    """Drop the nodes and constants that no output needs, except StandIns. Return every value that is still read."""
    read = {value.origin for _, value in graph.outputs}
    kept = []
    for node in reversed(graph.nodes):
        if node.states_types or any(each in read for each in node.outputs):
            kept.append(node)
            read.update((each.origin for each in node.inputs if each), *map(prune, _subgraphs(node)))
    graph.nodes = kept[::-1]
    graph.constants = [each for each in graph.constants if each in read]
    return read
