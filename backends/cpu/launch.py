"""Running a kernel on fixed buffers, over the threads that the process shares."""

import ctypes
import functools
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from netwright.backends.cpu.jit import compiled
from netwright.backends.cpu.language import KernelSpec
from netwright.backends.cpu.target import Target
from netwright.core import Array, require

# Less work than this takes about as long as waking a thread.
LEAST_COST_PER_THREAD = 4_000_000


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "netwright")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


class Launch:
    """A kernel bound to its buffers. Call it to run it."""

    def __init__(self, spec: KernelSpec, buffers: Sequence[Array], target: Target, threads: int = 1) -> None:
        require(
            all(buffer.flags.c_contiguous and buffer.flags.aligned for buffer in buffers),
            "CpuAcc needs dense, aligned arrays in its handles; use `np.ascontiguousarray`",
        )
        self._kernel, self._buffers = compiled(spec, target), tuple(buffers)
        self._addresses = (ctypes.c_void_p * len(buffers))(*(buffer.ctypes.data for buffer in buffers))
        tasks = self._kernel.task_count
        shares = max(1, min(threads, tasks, spec.cost // LEAST_COST_PER_THREAD))
        self._own, *self._others = itertools.pairwise(tasks * share // shares for share in range(shares + 1))

    def __call__(self) -> None:
        if not self._others:
            self._run(*self._own)
            return
        futures = [_pool().submit(self._run, *share) for share in self._others]
        try:
            self._run(*self._own)
        finally:
            wait(futures)  # even on an interrupt, since the next run reuses the buffers

    def _run(self, begin: int, end: int) -> None:
        self._kernel.function(self._addresses, begin, end)
