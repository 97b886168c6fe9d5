"""Reads and writes the plan by which LiteRT for Microcontrollers places tensors in its arena.

Arm's Vela compiler writes one. The commands of its operators have those places built in, and overwrite the rest of a
scratch tensor that covers them, so each such StandIn keeps its part of the plan.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netwright.core import DataType
from netwright.core.limits import reserve

ENTRY = "OfflineMemoryAllocation"
"""A metadata entry of int32: a version, two counts, and then an offset or -1 for each tensor of each subgraph."""
PLAN = "tflite.memory_plan"
"""The key in a network's metadata for the offsets by the names of tensors."""

Extents = list[list[int]]

_HEADER = 3
_BYTES_PER_EXTENT = 64
_WIDEST = 16  # bytes of a complex128


def offsets_in(entry: bytes) -> list[int]:
    """Decode the offsets in a plan's metadata entry."""
    return list(np.frombuffer(entry, "<i4", len(entry) // 4)[_HEADER:].tolist())


def entry_for(subgraph_count: int, offsets: Sequence[int]) -> bytes:
    """Encode offsets as a plan's metadata entry."""
    return np.array([0, subgraph_count, len(offsets), *offsets], "<i4").tobytes()


def extent(offset: int, shape: Sequence[int], type: str) -> list[int]:
    """Return the offsets at which a tensor begins and ends."""
    width = DataType[type].numpy.itemsize if type in DataType.__members__ else _WIDEST
    return [offset, offset + math.prod(shape) * width]


def spared_extents(graph: Any) -> Iterator[Extents | None]:
    """Yield, for each operator with placed scratch space, the extents of the other tensors in use, and else None."""
    pinned = [any(tensor.offset >= 0 for tensor in operator.unfilled) for operator in graph.operators]
    if not any(pinned):
        yield from [None] * len(pinned)
        return
    scratch = {tensor for operator in graph.operators for tensor in operator.unfilled}
    for is_pinned, live in zip(pinned, live_tensors(graph), strict=True):
        reserve(_BYTES_PER_EXTENT * len(live), "its memory plan")
        yield [extent(t.offset, t.shape, t.type) for t in live if t not in scratch] if is_pinned else None


def live_tensors(graph: Any) -> Iterator[list[Any]]:
    """Yield the placed tensors that are in use while each operator runs, for a subgraph that is read or written."""
    last = {t: step for step, each in enumerate(graph.operators) for t in (*each.inputs, *each.outputs) if t}
    variables = [tensor for tensor in last if tensor.is_variable]
    last |= dict.fromkeys([*graph.outputs, *variables], len(graph.operators))
    ending = defaultdict(list)
    for tensor, step in last.items():
        ending[step].append(tensor)
    live = dict.fromkeys(tensor for tensor in (*graph.inputs, *variables) if tensor.offset >= 0 and tensor in last)
    for step, operator in enumerate(graph.operators):
        live |= dict.fromkeys(t for t in (*operator.inputs, *operator.outputs) if t and t.offset >= 0)
        yield list(live)
        for tensor in ending[step]:
            live.pop(tensor, None)
