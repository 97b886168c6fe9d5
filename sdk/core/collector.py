"""Steering Python's cycle collector, which counts a network's many objects but not the bytes of its weights."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from netwright.core.network import INetwork

_NEVER = 2**30
_MOST_PROMPTING = 10_000
_WORTH_COLLECTING = 32 * 2**20
_owner = threading.Lock()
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
    if not _owner.acquire(blocking=False):
        yield
        return
    thresholds = gc.get_threshold()
    if gc.get_count()[2] > thresholds[2]:
        # Enough new objects for Python to decide on a full pass now. A loop of such calls gives it no other chance.
        _ = [set[int]() for _ in range(min(2 * thresholds[0], _MOST_PROMPTING))]
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        _owner.release()
