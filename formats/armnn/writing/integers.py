"""Keeps int32 exact. CpuRef computes with it truly, but moves and compares it as float32, which has 24 bits.

So such a layer works on `high` and `low` apart, where x = high * 256 + low.
"""

import numpy as np

from netwright.core import DataType
from netwright.formats.armnn.writing.graph import Graph, Node, Tensor
from netwright.formats.armnn.writing.helpers import around, combined
from netwright.formats.armnn.writing.support import NARROW

_EXACT_IN_FLOAT32 = 2**24
_BASE = 256
_JOINING = "Concat", "Stack"
_MOVING = (*_JOINING, "Gather", "GatherNd", "ReverseV2", "Tile", "StridedSlice")
_COUNTING = "ArgMinMax", "Rank", "Shape"


def keep_int32_exact(graph: Graph) -> None:
    """Rebuild the layers of a finished graph that might round an int32."""
    nodes, graph.nodes = graph.nodes, []
    small: set[Node] = set()
    moving = (*_MOVING, "Slice") if graph.is_old else _MOVING

    def is_small(tensor: Tensor) -> bool:
        if tensor.info.data_type is not DataType.INT32 or tensor.node in small:
            return True
        return bool(tensor.data and np.abs(tensor.data.array, dtype=np.int64).max() < _EXACT_IN_FLOAT32)

    for node in nodes:
        graph.owner = node.name
        values = node.inputs if node.kind in _JOINING else node.inputs[:1]
        if node.kind == "Comparison" and not any(map(is_small, node.inputs)):
            _compare(graph, node)
        elif all(map(is_small, values)):
            if node.kind in (*_MOVING, "Slice", "Reshape", "Reduce"):
                small.add(node)
        elif node.kind in moving:
            _move(graph, node, len(values))
        elif node.kind == "Reduce":
            _reduce(graph, node)
        elif node.kind == "ArgMinMax":
            _search(graph, node)
        if node.kind in _COUNTING or (node.kind == "Cast" and node.inputs[0].info.data_type in NARROW):
            small.add(node)
        graph.nodes.append(node)


def _parts(graph: Graph, tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Split a tensor into `high` and `low`. Both have the sign of the whole."""
    if tensor.data:
        low = np.fmod(tensor.data.array, _BASE)
        return graph.constant((tensor.data.array - low) // _BASE), graph.constant(low)
    high = combined(graph, "Div", tensor, _BASE)
    return high, combined(graph, "Sub", tensor, combined(graph, "Mul", high, _BASE))


def _near(graph: Graph, steps: Tensor, low: Tensor) -> Tensor:
    """Compute steps * 256 + low, with no more steps than it takes to outweigh any `low`."""
    steps = combined(graph, "Maximum", combined(graph, "Minimum", steps, 2), -2)
    return combined(graph, "Add", combined(graph, "Mul", steps, _BASE), low)


def _become_whole(graph: Graph, node: Node, high: Tensor, low: Tensor) -> None:
    """Turn the node into the sum of the parts, so that its readers need not change."""
    combined(graph, "Add", combined(graph, "Mul", high, _BASE), low)
    whole = graph.nodes.pop()
    node.kind, node.inputs, node.fields = whole.kind, whole.inputs, whole.fields


def _move(graph: Graph, node: Node, count: int) -> None:
    sides = zip(*(_parts(graph, each) for each in node.inputs[:count]), strict=True)
    high, low = (graph.add(node.kind, [*s, *node.inputs[count:]], node.infos[0], **node.descriptor) for s in sides)
    _become_whole(graph, node, high, low)


def _compare(graph: Graph, node: Node) -> None:
    info = node.infos[0].with_type(DataType.INT32)
    pairs = zip(*(_parts(graph, each) for each in node.inputs), strict=True)
    steps, low = (combined(graph, "Sub", left, right, info) for left, right in pairs)
    node.inputs = [_near(graph, steps, low), graph.constant(np.zeros([1] * info.rank, np.int32))]


def _beside_extreme(graph: Graph, tensor: Tensor, operation: str, axes: list[int]) -> tuple[Tensor, Tensor]:
    """Compute the high part of the largest or smallest element, and what each element has beyond that."""
    high, low = _parts(graph, tensor)
    info = tensor.info.with_shape(1 if axis in axes else size for axis, size in enumerate(tensor.shape))
    extreme = graph.add("Reduce", [high], info, axis=axes, keepDims=True, reduceOperation=operation)
    return extreme, _near(graph, combined(graph, "Sub", high, extreme), low)


def _reduce(graph: Graph, node: Node) -> None:
    high, rest = _beside_extreme(graph, node.inputs[0], node.descriptor["reduceOperation"], node.descriptor["axis"])
    low = graph.add("Reduce", [rest], node.infos[0], **node.descriptor)
    _become_whole(graph, node, graph.reshaped(high, low.shape), low)


def _search(graph: Graph, node: Node) -> None:
    (input,) = node.inputs
    rows = graph.reshaped(input, around(input.shape, node.descriptor["axis"]))
    _, rest = _beside_extreme(graph, rows, node.descriptor["argMinMaxFunction"], [1])
    node.inputs = [graph.reshaped(rest, input.shape)]
