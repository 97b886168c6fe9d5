"""Rewrites the memory plan of a file that was read, for the tensors as they are now. See `tflite.memory_plans`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.memory_plans import entry_for, extent, live_tensors
from netwright.formats.tflite.writing.graph import Graph, Operator, Tensor

VELA_REMEDY = "edit the model before Vela compiles it"


def memory_plan(subgraphs: Sequence[Graph], earlier: Mapping[str, int]) -> bytes | None:
    """Encode the plan's metadata entry, or return None if no tensor has an offset.

    The tensors that no operator pins keep their `earlier` offsets, unless any two then clash. The runtime finds room
    for those that have none.
    """
    for graph in subgraphs:
        if operator := _first_clash(graph):
            raise Refusal(f"its tensors no longer fit the memory plan, at the operator {operator.name}; {VELA_REMEDY}")
    if len(subgraphs) == 1:  # a caller's tensors would be in use too
        free = [t for t in subgraphs[0].tensors if t.offset < 0 and t.data is None and t.info.is_static]
        for tensor in free:
            tensor.offset = earlier.get(tensor.name, -1)
        if _first_clash(subgraphs[0]):
            for tensor in free:
                tensor.offset = -1
    offsets = [tensor.offset for graph in subgraphs for tensor in graph.tensors]
    return entry_for(len(subgraphs), offsets) if max(offsets, default=-1) >= 0 else None


def _first_clash(graph: Graph) -> Operator | None:
    """Find the first operator that would overwrite a tensor that is in use."""
    scratch = set(graph.scratch.values())
    for operator, live in zip(graph.operators, live_tensors(graph), strict=True):
        extents = sorted(_extent(tensor) for tensor in live if tensor not in scratch)
        if operator.spared is not None:
            unclaimed = list(operator.spared)
            for each in extents:
                if each not in unclaimed:
                    return operator
                unclaimed.remove(each)
        elif any(end > begin for (_, end), (begin, _) in pairwise(extents)):
            return operator
    return None


def _extent(tensor: Tensor) -> list[int]:
    shape = [size if isinstance(size, int) else 1 for size in tensor.info.shape]
    return extent(tensor.offset, shape, tensor.type or tensor.info.data_type.name)
