"""Keeping Python's cycle collector from walking a large network again and again."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**30
_MOST_PROMPTING = 10_000
_owner = threading.Lock()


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
