"""Runs a list of launches with no Python in between, from one table of numbers.

    steps       for each launch: its code, the address of its arguments, its tasks, and the threads that pay
    arguments   for each launch: its run-time sizes, last first, and then its buffers' addresses

Binding fills in the entries that depend on named sizes, and lets the kernels count their tasks.
"""

import copy
import ctypes
import functools
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np

from netwright.backends.cpu.runtime.launch import WORKSPACE, Launch
from netwright.backends.cpu.runtime.thread_pool import scheduler, team_of
from netwright.core import UNKNOWN, Array, BaseWorkload, Dim, IWorkload, QueueDescriptorWithParameters, dims
from netwright.core.progress import counted
from netwright.core.runtime.binding import Arena, Binding
from netwright.core.runtime.views import Buffer
from netwright.core.types.expressions import evaluator

# Less work than this takes about as long as handing it to another core.
LEAST_COST_PER_THREAD = 100_000
_STEP_WORDS = 4
_ALIGNMENT = 128


class Workspaces:
    """The working memory of a model's programs: one arena for each that is running."""

    def __init__(self) -> None:
        self.idle: list[Arena] = []


class Program(IWorkload):
    """Runs launches in order, as one native call that releases the GIL. If a size has a name, `bind` it first."""

    def __init__(self, launches: Sequence[Launch], threads: int = 1, workspaces: Workspaces | None = None) -> None:
        self.launches, self._threads, self._workspaces = launches, threads, workspaces or Workspaces()
        entries: list[Dim] = []
        arguments: list[Dim] = []
        places: dict[Buffer, list[int]] = {}
        for launch in counted(launches, "kernels"):
            arguments += reversed(launch.sizes)
            first = _STEP_WORDS * len(launches) + len(arguments)
            arguments += launch.addresses
            entries += launch.kernel.address, 8 * first, launch.condition, _members(launch.cost, threads)
            for position, view in enumerate(launch.buffers, first):
                if isinstance(view.base, Buffer):
                    places.setdefault(view.base, []).append(position)
        entries += arguments
        self._ends = evaluator(tuple({launch.workspace: 0 for launch in launches}))
        self._in_workspace = _indices(places.pop(WORKSPACE, []))
        self._buffers = list(places)
        self._addresses = _indices([position for positions in places.values() for position in positions])
        self._owners = _indices([number for number, positions in enumerate(places.values()) for _ in positions])
        self._fixed = np.array([each if isinstance(each, int) else 0 for each in entries], np.int64)
        self._varying = _indices([position for position, each in enumerate(entries) if not isinstance(each, int)])
        numbers: dict[Dim, int] = {}
        self._numbers = _indices([numbers.setdefault(entries[each], len(numbers)) for each in self._varying])
        self._evaluate = evaluator(tuple(numbers))
        self._workspace_address = 0
        self.takes_any_size = bool(numbers or places)
        if not self.takes_any_size:
            self._fill(Binding({}, {}))

    def bind(self, binding: Binding) -> Self:
        bound = copy.copy(self)
        bound._fill(binding)
        return bound

    def execute(self) -> None:
        try:
            workspace = self._workspaces.idle.pop()
        except IndexError:
            workspace = Arena()
        workspace.reserve(self._workspace_bytes)
        if (address := workspace.address) != self._workspace_address:
            self._workspace_address = 0  # in case of Ctrl-C between the next two lines
            self.table[self._in_workspace] = self._workspace_offsets + address
            self._workspace_address = address
        arguments = *self._steps, address + self._scratch_offset, self._scratch_bytes
        team = team_of(self._threads) if self._is_shared else None
        # Ctrl-C just after an `acquire` would keep the team taken for good. With `with`, a rare race costs a wait.
        if team is None or team.lock.locked():
            self._lead(*arguments, None)
        else:
            with team.lock:
                team.wake()
                self._lead(*arguments, team.address)
        self._workspaces.idle.append(workspace)

    def _fill(self, binding: Binding) -> None:
        """Make the table for these sizes."""
        self._binding, self.table = binding, (table := self._fixed.copy())
        if self.takes_any_size:
            table[self._varying] = np.array(self._evaluate(binding), np.int64)[self._numbers]
            table[self._addresses] += np.array(list(map(binding.address, self._buffers)), np.int64)[self._owners]
        start, count, needs, native = table.ctypes.data, len(self.launches), (ctypes.c_int64 * 2)(), scheduler()
        native.measure(start, count, needs)
        self._scratch_bytes, self._is_shared, self._lead = needs[0], needs[1] > 1, native.lead
        self._steps = start, count
        self._scratch_offset = -(-max(self._ends(binding), default=0) // _ALIGNMENT) * _ALIGNMENT
        self._workspace_bytes = self._scratch_offset + self._scratch_bytes * (self._threads if self._is_shared else 1)
        self._workspace_offsets, self._workspace_address = table[self._in_workspace], 0


class Status(IntEnum):
    """How the run of an exported model ends."""

    OK = 0
    INDEX_OUT_OF_RANGE = 1
    DIVISION_BY_ZERO = 2


class ErrorCheck(BaseWorkload[QueueDescriptorWithParameters[Any]]):
    """Raises the error that a kernel has noted in `notes`, which are 64-bit words and otherwise all zero."""

    status: ClassVar[Status] = Status.INDEX_OUT_OF_RANGE

    def __init__(self, data: QueueDescriptorWithParameters[Any], notes: Array) -> None:
        self.data, self.notes = data, notes


class NativeWorkload(IWorkload):
    """A workload that is a list of launches, so that the factory can join it with its neighbours into one `Program`."""

    launches: list[Launch]
    threads: int
    workspaces: Workspaces
    binding: Binding | None = None
    """The sizes that it was made for, if its launches have named ones."""
    check: ErrorCheck | None = None
    """Runs after the native call, to raise the error that a kernel has noted."""

    def execute(self) -> None:
        self._bound.execute()

    def bind(self, binding: Binding) -> IWorkload:
        program = self._program.bind(binding)
        return _InTurn(program, self.check.bind(binding)) if self.check else program

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self.launches, self.threads, self.workspaces)

    @functools.cached_property
    def _bound(self) -> IWorkload:
        return self.bind(Binding({}, {}) if self.binding is None else self.binding)


class _InTurn(IWorkload):
    def __init__(self, *workloads: IWorkload) -> None:
        self._workloads = workloads

    def execute(self) -> None:
        for workload in self._workloads:
            workload.execute()


def _members(cost: Dim, threads: int) -> Dim:
    """How many threads a kernel of this cost would keep busy."""
    if threads == 1 or (members := cost // LEAST_COST_PER_THREAD) is UNKNOWN:
        return threads
    return threads if (limited := dims.minimum(members, threads)) is UNKNOWN else limited


def _indices(numbers: Sequence[int]) -> Array:
    return np.array(numbers, np.intp)
