"""Holds NumPy's BLAS to a model's number of threads while the model runs."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from netwright.core.locks import Lock, call_in_forked_child, delaying_forks

T = TypeVar("T")


class _Limits:
    """The thread limits of the runs in progress. BLAS has one setting for the process, so the least applies to all."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._active: dict[object, int] = {}
        self._original: list[int] | None = None

    def add(self, run: object, threads: int) -> None:
        """Count in the limit of a run that begins."""
        with self._lock, delaying_forks():
            if self._original is None:
                self._original = [library.get_num_threads() or 1 for library in _libraries()]
            self._active[run] = threads
            self._apply()

    def remove(self, run: object) -> None:
        """Drop the limit of a run that has ended. It may be repeated, and may follow an `add` that was cut short."""
        with self._lock, delaying_forks():
            self._active.pop(run, None)
            self._apply()

    def forget_runs(self) -> None:
        """Drop every limit, as a forked child must, since it has none of its parent's runs."""
        self._active.clear()
        self._apply()

    def _apply(self) -> None:
        if self._original is None:
            return
        for library, original in zip(_libraries(), self._original, strict=True):
            if (wanted := min([original, *self._active.values()])) != library.get_num_threads():
                _set_threads(library, wanted)
        if not self._active:
            self._original = None


_limits = _Limits()
call_in_forked_child(_limits.forget_runs)


def with_blas_limit(threads: int, run: Callable[[], T]) -> T:
    """Call `run` with BLAS's number of threads lowered, and never raised."""
    token = object()
    try:
        _limits.add(token, threads)
        result = run()
        _limits.remove(token)
    except BaseException:  # unlike `finally`, this also covers Ctrl-C within the removal
        _limits.remove(token)
        raise
    return result


def _set_threads(library: Any, threads: int) -> None:
    """Set a BLAS library's number of threads from any thread.

    Recent threadpoolctl heeds only the thread that set OpenBLAS first, but runs begin and end on any.
    """
    give_up_control = getattr(library, "clear_controlling_thread", lambda force: None)
    give_up_control(force=True)
    library.set_num_threads(threads)
    give_up_control(force=True)


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
