"""Locks that are safe across `os.fork`.

A forked child has only the thread that forked, so whatever the other threads were doing stops halfway, for good.

- Our own data is whole at every step, since Ctrl-C can strike anywhere too. So the child only has to free the locks
  that the lost threads held, which `Lock` does, and a fork never waits for a user's code.
- BLAS, LLVM and Python's imports cannot be left halfway, so a fork waits until no other thread is inside them.
"""

import _imp
import _thread
import functools
import logging  # noqa: F401  (so that its hook runs after ours: it takes a lock that the imports we wait for need)
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from types import FrameType
from typing import Any

# A plug-in's import may itself be waiting for the thread that forks.
_MOST_SECONDS_FOR_IMPORTS = 60
_POLL_SECONDS = 0.005


class Lock(_thread.RLock):  # type: ignore[misc]
    """A reentrant lock that is free in a forked child, unless the thread that forked holds it.

    Entering and leaving stay in C, so Ctrl-C cannot leave it held.
    """

    def __init__(self) -> None:
        _locks.add(self)

    def is_held_by_this_thread(self) -> bool:
        """Whether the calling thread has acquired the lock."""
        return bool(self._is_owned())  # type: ignore[attr-defined]

    def locked(self) -> bool:
        """Whether any thread has acquired the lock."""
        if self.is_held_by_this_thread() or not self.acquire(blocking=False):
            return True
        self.release()
        return False


class _ThisThread(threading.local):
    busy: Lock | None = None
    """Held while the thread does work that a fork must wait for."""
    held_for_fork: ExitStack | None = None


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_busy_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_library_locks: list[AbstractContextManager[Any]] = []
_child_callbacks: list[Callable[[], None]] = []
_this_thread = _ThisThread()
_forking = Lock()


def delaying_forks() -> Lock:
    """Make forks wait while native work runs: `with delaying_forks(): ...`. Many threads may be inside at once.

    OpenBLAS is such work: a fork during one of its threaded products hangs even the parent.
    """
    busy = _this_thread.busy
    if busy is None or not busy.is_held_by_this_thread():
        with _forking:  # a fork that is already waiting goes first, or a busy thread could put it off for ever
            if busy is None:
                _busy_locks.add(busy := Lock())
                _this_thread.busy = busy
    return busy


def hold_during_forks(library_lock: AbstractContextManager[Any]) -> None:
    """Make each fork wait for the reentrant lock with which a library guards its own native calls."""
    _library_locks.append(library_lock)


def call_in_forked_child(callback: Callable[[], None]) -> None:
    """Call `callback` in each new child, once its locks are free, to forget what the lost threads were doing."""
    _child_callbacks.append(callback)


def _before_fork() -> None:
    deadline = time.monotonic() + _MOST_SECONDS_FOR_IMPORTS
    while True:
        with ExitStack() as held:
            held.enter_context(_forking)
            for busy in list(_busy_locks):
                held.enter_context(busy)
            _imp.acquire_lock()  # no import can begin now
            held.callback(_imp.release_lock)
            others = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
            if not any(map(_is_importing_for_us, others)) or time.monotonic() > deadline:
                for library_lock in _library_locks:
                    held.enter_context(library_lock)
                _this_thread.held_for_fork = held.pop_all()
                return
        time.sleep(_POLL_SECONDS)  # with nothing held, since the import may need any of it


def _is_importing_for_us(innermost: FrameType) -> bool:
    """Whether a thread is importing a part of Netwright, or something that Netwright's code asked for.

    Other imports do not count: a program may do all its work inside one.
    """
    is_importing = False
    for frame, _ in traceback.walk_stack(innermost):
        module = frame.f_globals.get("__name__")
        if module == "importlib._bootstrap" and frame.f_code.co_name == "_find_and_load":
            is_importing, module = True, frame.f_locals.get("name")
        if is_importing and str(module).partition(".")[0] == "netwright":
            return True
    return False


def _after_fork() -> None:
    held, _this_thread.held_for_fork = _this_thread.held_for_fork, None
    if held:  # Ctrl-C may have cut the wait short
        held.close()


def _after_fork_in_child() -> None:
    _after_fork()
    for lock in list(_locks):
        if not lock.is_held_by_this_thread():
            lock._at_fork_reinit()  # type: ignore[attr-defined]
    if sys.version_info < (3, 12):
        _free_cached_properties()
    for callback in _child_callbacks:
        callback()


def _free_cached_properties() -> None:
    """Before Python 3.12, each `cached_property` has a lock, which all the instances of its class share."""
    packages = "netwright", "networkx.classes"
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(packages)]
    classes = {each for module in modules if module for each in vars(module).values() if isinstance(each, type)}
    for member in (member for each in classes for member in vars(each).values()):
        if type(member) is functools.cached_property:
            vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
