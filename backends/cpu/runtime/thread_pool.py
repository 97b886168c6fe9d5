"""Keeps the threads that share a run. They work in native code (`scheduler.ll`), and return to Python only to sleep."""

import ctypes
import functools
import threading
from importlib import resources

import numpy as np

from netwright.backends.cpu.codegen.target import host_target
from netwright.backends.cpu.runtime.jit import NativeCode, locked
from netwright.core.locks import call_in_forked_child

# Rounds of polling before an idle worker sleeps: some hundred microseconds, to bridge the gap to the next run.
_PATIENCE = 10_000
_SLOT_WORDS = 16
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
    "arm64": "call void @llvm.aarch64.hint(i32 1)",
}


class Scheduler:
    """The compiled `scheduler.ll`. The calling thread runs a program in `lead`, and workers take tasks in `assist`."""

    def __init__(self) -> None:
        target, pointer, integer = host_target(), ctypes.c_void_p, ctypes.c_int64
        pause = _PAUSES.get(target.triple.partition("-")[0], "")
        source = resources.files(__package__).joinpath("scheduler.ll").read_text(encoding="utf-8")
        source = source.replace("declare void @relax()", f"define internal void @relax() {{\n{pause}\nret void\n}}")
        self._code = NativeCode(source, lambda: source, target)
        self.measure = self._code.function("measure", pointer, integer, pointer)
        self.lead = self._code.function("lead", pointer, integer, pointer, integer, pointer)
        self.assist = self._code.function("assist", pointer, integer, integer)


_only_scheduler = functools.cache(Scheduler)


def scheduler() -> Scheduler:
    """Return the process's one scheduler, which is compiled at its first use."""
    with locked:  # a second one would be dropped, and its code unloaded under its caller
        return _only_scheduler()


class Team:
    """The threads that work on one run: `size - 1` workers, and whichever thread holds `lock`."""

    def __init__(self, size: int, native: Scheduler) -> None:
        self.lock = threading.Lock()
        self._state = np.zeros(_SLOT_WORDS * (2 + size), np.int64)
        self._state[0] = size
        self.address = self._state.ctypes.data
        self._alarms = [threading.Lock() for _ in range(1, size)]
        for member, alarm in enumerate(self._alarms, 1):
            threading.Thread(target=self._work, args=(native, member, alarm), name="netwright", daemon=True).start()

    def wake(self) -> None:
        """Wake the workers that sleep. Call it with `lock` held."""
        for alarm in self._alarms:
            if alarm.locked():
                alarm.release()

    def _work(self, native: Scheduler, member: int, alarm: threading.Lock) -> None:
        while alarm.acquire():
            native.assist(self.address, member, _PATIENCE)


_teams: dict[int, Team] = {}


def team_of(size: int) -> Team:
    """Return the process's team of this size. A run that finds it taken goes alone, so cores are not oversubscribed."""
    if size not in _teams:
        with locked:
            if size not in _teams:
                _teams[size] = Team(size, _only_scheduler())
    return _teams[size]


call_in_forked_child(_teams.clear)  # a child has none of their threads, so the teams go, with their locks
