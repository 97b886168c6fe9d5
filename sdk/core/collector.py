"""Steering Python's cycle collector, which counts a network's many objects but not the bytes of its weights."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from netwright.core.locks import Lock, call_in_forked_child
from netwright.core.network import INetwork

_NEVER = 2**30
_MOST_PROMPTING = 10_000
_WORTH_COLLECTING = 32 * 2**20
_owner = Lock()
_usual_thresholds: tuple[int, int, int] | None = None
"""The collector's settings, while the thread that holds `_owner` has changed them."""
_dropped_bytes = 0


def weights_of(network: INetwork) -> dict[int, int]:
    """The bytes of each constant, those in bodies included, by its identity."""
    sizes: dict[int, int] = {}
    for layer in network.layers:
        sizes.update((id(tensor), tensor.info.nbytes) for slot in layer.outputs if (tensor := slot.const_tensor))
        for body in layer.bodies.values():
            sizes |= weights_of(body)
    return sizes


def note_dropped(size: int) -> None:
    """A network has cycles, so these bytes of its weights wait for a full collection, however long that takes."""
    global _dropped_bytes
    _dropped_bytes += size


def collect_dropped() -> None:
    """Call it before taking much memory."""
    global _dropped_bytes
    if _dropped_bytes > _WORTH_COLLECTING:
        gc.collect()
        _dropped_bytes = 0


@contextmanager
def without_full_collections() -> Iterator[None]:
    """Young garbage is still collected. A full pass visits every layer, and adds a third to work on 20,000."""
    global _usual_thresholds
    if _owner.is_held_by_this_thread() or not _owner.acquire(blocking=False):
        yield
        return
    thresholds = _usual_thresholds = gc.get_threshold()
    if gc.get_count()[2] > thresholds[2]:
        # Enough new objects for Python to decide on a full pass now. A loop of such calls gives it no other chance.
        _ = [set[int]() for _ in range(min(2 * thresholds[0], _MOST_PROMPTING))]
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        yield
    finally:
        _restore_thresholds()
        _owner.release()


def _restore_thresholds() -> None:
    global _usual_thresholds
    if _usual_thresholds:
        gc.set_threshold(*_usual_thresholds)
        _usual_thresholds = None


call_in_forked_child(_restore_thresholds)
