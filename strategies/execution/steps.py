"""Names the parts of a schedule, and those who watch them run."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import attrs

from netwright.core import BackendId, IMemory, ITensorHandle, IWorkloadFactory, Layer, OutputSlot

Observer = Callable[[OutputSlot, ITensorHandle, BackendId | None], None]
"""A function that is told of each tensor as soon as it has its value."""
Location = tuple[OutputSlot, IMemory | None]
"""A tensor in one memory, or with None in the caller's array. A tensor that crosses has several locations."""


@attrs.frozen(eq=False)
class Step:
    """One workload of a run: a layer or a copy, with its backend and the tensors that it reads and writes."""

    layer: Layer
    factory: IWorkloadFactory
    inputs: Sequence[Location | None]
    outputs: Sequence[Location]
    is_copy: bool = False
    """Whether it only carries a tensor to or from the factory's memory, for `layer`."""


@attrs.frozen
class Pause:
    """Where a run binds `names` to the shape that `source` has turned out to have, and copies it to `target`."""

    source: Location
    target: Location
    names: Sequence[str | None]


@runtime_checkable
class CopyObserver(Protocol):
    """An `Observer` that is also told of each copy between memories."""

    def copied(self, step: Step) -> None: ...
