"""Moves connections, with a check that costs what changes and not the size of the network."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from netwright.core.errors import ValidationError
from netwright.core.graph.boundary import OutputDescriptor
from netwright.core.graph.inference import invalidate, rule_faults, settled
from netwright.core.graph.layer import Layer, _guids
from netwright.core.graph.metadata import inherit_metadata
from netwright.core.graph.network import INetwork
from netwright.core.graph.slots import InputSlot, OutputSlot
from netwright.core.graph.traversal import depends_on_any
from netwright.core.types.tensor import TensorInfo

Move = tuple[Sequence[InputSlot], OutputSlot]
"""Input slots that share a source, and the tensor that they read instead."""


def reconnect(moves: Iterable[Move]) -> None:
    """Make the moves, and raise if a layer no longer fits. Call it in a transaction; `edit()` defers the check."""
    # Types are compared first, because they cannot be read between a move and its check.
    planned = [(slots, new, _same_type(slots[0].source, new)) for slots, new in moves if slots]
    retyped: list[Layer] = []
    for slots, new, is_same in planned:
        editor, is_checked, readers = new.network._editor, not new.network._editor.in_edit, [s.layer for s in slots]
        editor._check_own(new)
        if is_checked and _makes_cycle(slots[0].source, new, readers):
            cause = f"its result {new.name!r} depends on a layer that would read it, which makes a cycle"
            raise ValidationError([new.layer.fault(f"{cause}; to put layers after a tensor, use `insert_after`")])
        for slot in slots:
            editor.link(slot, new, retype=not is_checked)
        if is_checked and not is_same:
            retyped += readers
    if faults := [fault for layer in _infer_again(retyped) for fault in rule_faults(layer)]:
        raise ValidationError(faults)


@contextmanager
def recording_added(network: INetwork) -> Iterator[list[Layer]]:
    """Give a list that afterwards holds the layers added inside the block, newest first, without inputs and outputs."""
    start, added = next(_guids), list[Layer]()
    yield added
    added += takewhile(lambda layer: layer.guid > start, reversed(network._editor.others.values()))


def hand_over(gone: Layer, results: Iterable[tuple[OutputSlot, OutputSlot]], added: Collection[Layer]) -> None:
    """Give the names and metadata of a removed layer to those `added` for it. `results` pairs old and new tensors."""
    heirs = [(old, new) for old, new in results if new.layer in added]
    last = {new.layer for _, new in heirs}
    inherit_metadata((layer for layer in added if layer.computes or layer in last), [gone])
    for old, new in heirs:
        if not new.layer.is_named and gone.is_named:
            new.layer.name = new.network._editor.others.unique(gone.name)
        if not new.is_named and (old.is_named or gone.is_named) and old.name not in new.network._editor.tensors:
            new.name = old.name


def _makes_cycle(old: OutputSlot | None, new: OutputSlot, readers: list[Layer]) -> bool:
    return (
        depends_on_any(new.layer, set(readers), old.layer) if old is not None else new.layer in _all_downstream(readers)
    )


def _same_type(old: OutputSlot | None, new: OutputSlot) -> bool:
    if new.network._editor.in_edit:
        return False
    info = new.info
    return old is not None and settled(old.layer).sound and _facts([old.info]) == _facts([info])


def _facts(infos: Iterable[TensorInfo] | None) -> list[object]:
    return [(info, info.elements) for info in infos or ()]


def _readers(layer: Layer) -> list[Layer]:
    if isinstance(layer.descriptor, OutputDescriptor) and layer.network.owner:
        return [layer.network.owner]
    return list(layer.network._graph.successors(layer))


def _infer_again(layers: list[Layer]) -> Iterable[Layer]:
    """Infer `layers`, and their readers for as long as types change. Returns all that it reached."""
    reached = dict.fromkeys(layers)
    pending, queued = deque(reached), set(reached)
    while pending:
        if pending[0]._inferred.stale:  # no earlier types to compare with
            return reached | _all_downstream(pending)
        layer = pending.popleft()
        queued.remove(layer)
        before, was_sound = _facts(layer._inferred.infos), layer._inferred.sound
        layer._inferred.stale = True
        try:
            after = settled(layer)
        finally:
            layer._inferred.stale = False  # or undoing would not mark what lies downstream
        # Where two changed paths meet, the first to arrive makes a fault that the second mends.
        if _facts(after.infos) != before or (after.sound and not was_sound) or not layer.outputs:
            fresh = [each for each in _readers(layer) if each not in queued]
            reached |= dict.fromkeys(fresh)
            queued.update(fresh)
            pending.extend(fresh)
    return reached


def _all_downstream(layers: Iterable[Layer]) -> dict[Layer, None]:
    reached: dict[Layer, None] = {}
    pending = deque(layers)
    while pending:
        if (layer := pending.popleft()) not in reached:
            reached[layer] = None
            invalidate(layer)
            pending.extend(_readers(layer))
    return reached
