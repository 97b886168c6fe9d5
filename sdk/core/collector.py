"""Keeping Python's cycle collector from walking a large network again and again."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**30
_owner = threading.Lock()


@contextmanager
def without_full_collections() -> Iterator[None]:
    """Young garbage is still collected. A full pass visits every layer, and adds a third to work on 20,000."""
    if not _owner.acquire(blocking=False):
        yield
        return
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        _owner.release()
