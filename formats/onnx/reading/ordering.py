"""Which tensors a node reads, and an order of nodes in which each follows those it reads from."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from onnx import GraphProto, NodeProto

from netwright.core import require


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def captured_names(node: NodeProto) -> list[str]:
    """The tensors that the node's subgraphs take from the scopes around them, in order of first use."""
    names: list[str] = []
    for graph in subgraphs(node):
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(sparse.values.name for sparse in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)] + [value.name for value in graph.output]
        names += [name for name in read if name not in own]
    return list(dict.fromkeys(names))


def names_read(node: NodeProto) -> list[str]:
    return [*filter(None, node.input), *captured_names(node)]


def label(node: NodeProto) -> str:
    """How messages refer to a node. Many have no name, but their outputs do."""
    if node.name or not any(node.output):
        return f"{node.op_type} node {node.name!r}"
    return f"{node.op_type} node of {next(filter(None, node.output))!r}"


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """A topological order, which is the file's own if that is one."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            require(name not in producers, f"the tensor {name!r} is produced twice, the second time by {label(node)}")
            producers[name] = index
    waits_for = [{producers[name] for name in names_read(node) if name in producers} for node in nodes]
    readers = defaultdict(list)
    for index, earlier in enumerate(waits_for):
        for producer in earlier:
            readers[producer].append(index)
    ready, ordered = [index for index, earlier in enumerate(waits_for) if not earlier], []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            waits_for[reader].remove(index)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    stuck = [label(node) for node, earlier in zip(nodes, waits_for, strict=True) if earlier]
    require(not stuck, f"nodes lie on or after a cycle: {', '.join(stuck[:5])}")
    return ordered
