"""Finds the tensors that each node reads, and sorts the nodes so that each follows those it reads from."""

from collections.abc import Sequence
from contextlib import suppress

import networkx as nx
from onnx import GraphProto, NodeProto

from netwright.core import require


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """List the graphs in a node's attributes."""
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def captured_names(node: NodeProto) -> list[str]:
    """List the tensors that the node's subgraphs take from the scopes around them, in order of first use."""
    names: list[str] = []
    for graph in subgraphs(node):
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(sparse.values.name for sparse in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)] + [value.name for value in graph.output]
        names += [name for name in read if name not in own]
    return list(dict.fromkeys(names))


def names_read(node: NodeProto) -> list[str]:
    """List the tensors that a node needs: its inputs, and those that its subgraphs capture."""
    return [*filter(None, node.input), *captured_names(node)]


def label(node: NodeProto) -> str:
    """Describe a node for a message. Many have no name, but their outputs do."""
    if node.name or not any(node.output):
        return f"{node.op_type} node {node.name!r}"
    return f"{node.op_type} node of {next(filter(None, node.output))!r}"


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Sort nodes topologically. The file's own order is kept if it is such an order."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            require(name not in producers, f"the tensor {name!r} is produced twice, the second time by {label(node)}")
            producers[name] = index
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(nodes)))
    for index, node in enumerate(nodes):
        graph.add_edges_from((producers[name], index) for name in names_read(node) if name in producers)
    order = []
    with suppress(nx.NetworkXUnfeasible):  # the nodes that it did not reach are named below
        for index in nx.lexicographical_topological_sort(graph):
            order.append(index)
    stuck = [label(nodes[index]) for index in sorted(graph.nodes - set(order))[:5]]
    require(not stuck, f"nodes lie on or after a cycle: {', '.join(stuck)}")
    return [nodes[index] for index in order]
