"""Holding NumPy's BLAS to a model's number of threads."""

import functools
import os
import threading
from typing import Any


class _Limits:
    """BLAS has one setting for the process, so the least limit of the runs in progress applies to them all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active: list[int] = []
        self._original: list[int] = []

    def add(self, threads: int) -> None:
        with self._lock:
            if not self._active:
                self._original = [library.get_num_threads() or 1 for library in _libraries()]
            self._active.append(threads)
            self._apply()

    def remove(self, threads: int) -> None:
        with self._lock:
            if threads in self._active:  # not so in a child that was forked within a run
                self._active.remove(threads)
                self._apply()

    def forget_runs(self) -> None:
        self._lock = threading.Lock()
        if self._active:
            self._active.clear()
            self._apply()

    def _apply(self) -> None:
        for library, original in zip(_libraries(), self._original, strict=True):
            if (wanted := min([original, *self._active])) != library.get_num_threads():
                _set_threads(library, wanted)


_limits = _Limits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limits.forget_runs)


class BlasLimit:
    """A context that lowers BLAS's number of threads, and never raises it. Threads may share one."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def __enter__(self) -> None:
        _limits.add(self._threads)

    def __exit__(self, *error: object) -> None:
        _limits.remove(self._threads)


def _set_threads(library: Any, threads: int) -> None:
    """Recent threadpoolctl heeds only the thread that set OpenBLAS first, but runs begin and end on any."""
    give_up_control = getattr(library, "clear_controlling_thread", lambda force: None)
    give_up_control(force=True)
    library.set_num_threads(threads)
    give_up_control(force=True)


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
