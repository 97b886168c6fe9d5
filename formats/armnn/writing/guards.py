"""Keeps a graph clear of the faults in Arm NN's `Optimize`.

Every application calls `Optimize`, and cannot turn its rewrites off. Each looks at one layer and the layer that feeds
it, so a layer that changes nothing, put between the two, keeps it away.

| Its rewrite | Goes wrong when |
|---|---|
| Maximum and Minimum into BoundedReLu | The type is an integer, or the constant is Maximum's first input |
| Dequantize into its constant | That is uint8 or int16, has other readers, or feeds an NCHW convolution |
| Pad into a convolution | The Pad mirrors; in 20.08, always |
| Pad into pooling | The Pad mirrors, or a window then lies in the padding |
| BatchNormalization into a convolution | The layouts differ, or the parameters are computed, shared or float16 |
| Transpose and BatchToSpaceNd into DepthToSpace | The Transpose has other readers |

It also drops the layers that no output needs, and lends the memory of an unread slot to the layer's later slots.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

from netwright.core import DataType
from netwright.formats.armnn.writing.graph import Graph, Node, Tensor, origins_of
from netwright.formats.common.conversion import Refusal

_CONVOLUTIONS = "Convolution2d", "DepthwiseConvolution2d"
_MAY_CANCEL = "Reshape", "Transpose"
_BATCH_FOR_CHANNELS = [3, 1, 2, 0]

_Readers = dict[Tensor, list[Node]]


def guard_against_optimize(graph: Graph) -> None:
    """Insert layers into a finished graph, so that its results are the same after `Optimize`."""
    nodes, graph.nodes = graph.nodes, []
    needed = _needed(nodes)
    readers = _readers(nodes)
    read = _readers(needed).keys()
    unread = {node: _overwriting(node, read) for node in needed}
    for node in nodes:
        graph.owner = node.name
        if node in needed:
            node.inputs = [_reading_too(graph, each, unread.pop(each.node, [])) for each in node.inputs]
        node.inputs = [_guarded(graph, node, index, readers) for index in range(len(node.inputs))]
        graph.nodes.append(node)


def _needed(nodes: Sequence[Node]) -> set[Node]:
    needed: set[Node] = set()
    for node in reversed(nodes):
        if not node.infos or node in needed:
            needed.update([node], (each.node for each in node.inputs))
    return needed


def _readers(nodes: Iterable[Node]) -> _Readers:
    readers: _Readers = defaultdict(list)
    for node in nodes:
        for tensor in node.inputs:
            readers[tensor].append(node)
    return readers


def _overwriting(node: Node, read: Container[Tensor]) -> list[Tensor]:
    """List a node's unread outputs that would spoil a later one, with which they share their memory."""
    if node.kind not in ("Splitter", "DetectionPostProcess", "Lstm", "QLstm"):
        return []
    outputs = [Tensor(node, slot) for slot in range(len(node.infos))]
    last = max(each.slot for each in outputs if each in read)
    if node.kind == "Splitter" and not np.any([row["data"] for row in node.descriptor["origins"]["viewOrigins"]]):
        return []  # views that `bind_outputs` makes, which all start with the same element
    first = int(node.kind == "Lstm")  # its scratch memory is done with when the results are written
    return [each for each in outputs[first:last] if each not in read]


def _reading_too(graph: Graph, tensor: Tensor, others: Sequence[Tensor]) -> Tensor:
    """Copy a tensor through layers that also read the `others`."""
    if not others:
        return tensor
    if any(each.info.data_type is not tensor.info.data_type for each in others):
        raise Refusal(f"{tensor.node.name!r} would spoil its cell state; make the hidden state an output too")
    rows = [graph.reshaped(each, [math.prod(each.shape)]) for each in (tensor, *others)]
    *starts, size = np.cumsum([0, *(row.shape[0] for row in rows)]).tolist()
    joined = graph.add("Concat", rows, tensor.info.with_shape([size]), **origins_of([[start] for start in starts]))
    return graph.reshaped(graph.views(joined, [[0]], [rows[0].shape])[0], tensor.shape)


def _guarded(graph: Graph, node: Node, index: int, readers: _Readers) -> Tensor:
    """Return what an input slot is to read. A Reshape is cheap, but stops only the rewrites before Reshapes merge."""
    tensor = node.inputs[index]
    if not graph.is_old and (_becomes_bounded_relu(node, tensor) or _misreads_constant(node, readers)):
        return graph.add_reshape(tensor, tensor.shape)
    if index == 0 and _merges_wrongly(graph, node, readers):
        return graph.copied(tensor)
    return tensor


def _becomes_bounded_relu(node: Node, input: Tensor) -> bool:
    def has_bound(node: Node, operation: str) -> bool:
        is_extreme = node.kind == "ElementwiseBinary" and node.descriptor["operation"] == operation
        return is_extreme and any(each.data and each.info.size == 1 for each in node.inputs)

    return has_bound(node, "Minimum") and has_bound(input.node, "Maximum")


def _misreads_constant(node: Node, readers: _Readers) -> bool:
    if node.kind != "Dequantize" or (constant := node.inputs[0]).data is None:
        return False
    is_known = constant.info.data_type in (DataType.INT8, DataType.FLOAT16)
    is_reordered = any(
        each.kind == "Convolution2d" and each.descriptor["dataLayout"] == "NCHW" for each in readers[Tensor(node)]
    )
    return not is_known or node.infos[0].data_type is not DataType.FLOAT32 or len(readers[constant]) > 1 or is_reordered


def _merges_wrongly(graph: Graph, node: Node, readers: _Readers) -> bool:
    if node.kind in _CONVOLUTIONS:
        pads = _feeders(node, ["Pad"], through=(*_MAY_CANCEL, "Pad"))
        return any(graph.is_old or "paddingMode" in pad.descriptor for pad in pads)
    if node.kind == "BatchToSpaceNd":
        return any(each.descriptor["dimMappings"] == _BATCH_FOR_CHANNELS for each in _feeders(node, ["Transpose"]))
    if graph.is_old:
        return False
    if node.kind == "Pooling2d":
        return any(_feeders(node, ["Pad"]))
    if node.kind == "BatchNormalization":
        return not all(_absorbs(each, node, readers) for each in _feeders(node, _CONVOLUTIONS))
    return False


def _absorbs(convolution: Node, normalization: Node, readers: _Readers) -> bool:
    """Tell whether `Optimize` fuses the two rightly. It scales the convolution's constants where they lie."""
    return convolution.descriptor["dataLayout"] == normalization.descriptor["dataLayout"] and all(
        each.data and each.info.data_type is DataType.FLOAT32 and len(readers[each]) == 1
        for each in convolution.inputs[1:]
    )


def _feeders(node: Node, kinds: Container[str], through: Container[str] = _MAY_CANCEL) -> Iterator[Node]:
    """Yield the layers of these kinds that may come to feed the first input, once `Optimize` removes those between."""
    while True:
        node = node.inputs[0].node
        if node.kind in kinds:
            yield node
        if node.kind not in through:
            return
