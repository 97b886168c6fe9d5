"""Binds kernels to their buffers, and runs a list of them with no Python in between."""

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from netwright.backends.cpu.codegen.language import KernelSpec
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.runtime.jit import compiled
from netwright.backends.cpu.runtime.thread_pool import scheduler, team_of
from netwright.core import Array, IWorkload, TensorInfo, require
from netwright.core.runtime.handles import HOST_MEMORY

# Less work than this takes about as long as handing it to another core.
LEAST_COST_PER_THREAD = 100_000
_MOST_SHARED_TASKS = 2**31  # the scheduler packs two task numbers into one word


def aligned_buffer(info: TensorInfo) -> Array:
    """Allocate an array that is aligned as the tensors of a plan are."""
    return HOST_MEMORY.allocate(info.nbytes, [(info, 0)])[0].map()


class Launch:
    """A compiled kernel bound to its buffers, which it keeps alive. It knows its `tasks` and its `scratch_bytes`."""

    def __init__(self, spec: KernelSpec, buffers: Sequence[Array], target: Target) -> None:
        require(
            all(buffer.flags.c_contiguous and buffer.flags.aligned for buffer in buffers),
            "CpuAcc needs dense, aligned arrays in its handles; use `np.ascontiguousarray`",
        )
        self.spec, self._kernel, self._buffers = spec, compiled(spec, target), tuple(buffers)
        # The run-time sizes lie just below the addresses, where `Kernel.size` looks for them.
        sizes = spec.sizes
        self._arguments = np.array([*reversed(sizes), *(buffer.ctypes.data for buffer in buffers)], np.int64)
        self._address = self._arguments.ctypes.data + len(sizes) * self._arguments.itemsize
        needs = (ctypes.c_int64 * 2)()
        self._kernel.function(self._address, 0, 0, needs)
        self.tasks, self.scratch_bytes = needs

    def step(self, threads: int) -> tuple[int, int, int, int]:
        """The record that `scheduler.ll` reads: the code, the arguments, the tasks, and how many threads pay."""
        members = min(threads, self.tasks, self.spec.cost // LEAST_COST_PER_THREAD)
        return self._kernel.address, self._address, self.tasks, members if self.tasks < _MOST_SHARED_TASKS else 1


class Program(IWorkload):
    """Runs launches in order, as one native call that releases the GIL."""

    def __init__(self, launches: Sequence[Launch], threads: int = 1) -> None:
        self._launches = [launch for launch in launches if launch.tasks]
        self._steps = np.array([launch.step(threads) for launch in self._launches], np.int64).reshape(-1, 4)
        self._threads = threads if self._steps[:, 3].max(initial=1) > 1 else 1
        each = max((launch.scratch_bytes for launch in self._launches), default=0)
        self._scratch = aligned_buffer(TensorInfo((self._threads, each), "uint8"))
        self._arguments = self._steps.ctypes.data, len(self._steps), self._scratch.ctypes.data, each
        self._lead = scheduler().lead

    def execute(self) -> None:
        team = team_of(self._threads) if self._threads > 1 else None
        # Ctrl-C just after an `acquire` would keep the team taken for good. With `with`, a rare race costs a wait.
        if team is None or team.lock.locked():
            self._lead(*self._arguments, None)
            return
        with team.lock:
            team.wake()
            self._lead(*self._arguments, team.address)


class NativeWorkload(IWorkload):
    """A workload that is a list of launches, so that the factory can join it with its neighbours into one `Program`."""

    launches: list[Launch]
    threads: int
    check: IWorkload | None = None
    """Runs after the native call, to raise the error that a kernel has noted."""

    def execute(self) -> None:
        self._program.execute()
        if self.check:
            self.check.execute()

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self.launches, self.threads)
