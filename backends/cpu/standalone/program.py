"""Lists the steps of a run with every address as an offset, so that they can run in another process.

workspace   the plan's tensors, then what one workload needs: its temporaries, its own arrays, a kernel's scratch
constants   all that kernels only read, each value once
"""

import hashlib
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.runtime.launch import WORKSPACE, fixed
from netwright.backends.cpu.runtime.program import NativeWorkload, Status
from netwright.core import Array
from netwright.core.runtime.handles import HOST_MEMORY
from netwright.core.runtime.views import View

ALIGNMENT = HOST_MEMORY.alignment


class Region(Enum):
    """The memory that an `Address` lies in. The caller owns all but the constants."""

    CONSTANTS = auto()
    WORKSPACE = auto()
    STATE = auto()
    INPUT = auto()
    OUTPUT = auto()


class Address(NamedTuple):
    """An offset in a region, or the number of an input or an output."""

    region: Region
    at: int


class Copy(NamedTuple):
    """Copies bytes, or with no source clears them."""

    destination: Address
    source: Address | None
    size: int


class Call(NamedTuple):
    """Runs all the tasks of a kernel."""

    spec: KernelSpec
    sizes: list[int]
    buffers: list[Address]
    tasks: int
    scratch: Address


class Check(NamedTuple):
    """Ends the run with `status` if a kernel has noted an error in any of these 64-bit words."""

    notes: Address
    words: int
    status: Status


Step = Copy | Call | Check


class StaticProgram:
    """Collects steps, and the memory that they need. `arena` is where the workloads have the plan's tensors."""

    def __init__(self, target: Target, arena: Array) -> None:
        self.target, self._arena = target, byte_bounds(arena)
        self.run: list[Step] = []
        self.reset: list[Step] = []
        """The steps that give the state its first value."""
        self.sources: dict[KernelSpec, str] = {}
        """Each kernel in LLVM's assembly language."""
        self.constants: list[tuple[int, Array]] = []
        """The offset and the bytes of each."""
        self.constant_bytes, self.workspace_bytes = 0, _aligned(arena.nbytes)
        self._kernels: dict[KernelSpec, Kernel] = {}
        self._offsets: dict[bytes, int] = {}
        self._tensor_bytes = self.workspace_bytes

    def place(self, array: Array) -> Address:
        """Locate an array's lowest byte: among the tensors if it lies there, and otherwise as a constant."""
        if (at := self._in_arena(array)) is not None:
            return Address(Region.WORKSPACE, at)
        content = _spanned_bytes(array)
        if (key := hashlib.sha256(content.data).digest()) not in self._offsets:
            self._offsets[key] = self.constant_bytes
            self.constants.append((self.constant_bytes, content))
            self.constant_bytes += _aligned(content.size)
        return Address(Region.CONSTANTS, self._offsets[key])

    def add(self, workload: NativeWorkload) -> None:
        """Append the steps of a workload whose sizes are fixed."""
        launches = [each for each in workload.launches if fixed(each.condition) > 0]
        top = self._tensor_bytes + _aligned(max((fixed(each.workspace) for each in launches), default=0))
        homes: list[tuple[int, int, Address]] = []
        for array in self._outside_arrays(view for each in launches for view in each.buffers):
            home, (low, high) = self.place(array), byte_bounds(array)
            if array.flags.writeable:  # a kernel may write there, so each run starts from a copy
                self.run.append(Copy(copy := Address(Region.WORKSPACE, top), home, high - low))
                home, top = copy, top + _aligned(high - low)
            homes.append((low, high, home))

        def locate(view: View) -> Address:
            address = fixed(view.address)
            if view.base is WORKSPACE:
                return Address(Region.WORKSPACE, self._tensor_bytes + address)
            assert isinstance(view.base, np.ndarray)
            if (at := self._in_arena(view.base)) is not None:
                return Address(Region.WORKSPACE, at + fixed(view.offset))
            low, high = byte_bounds(view.base)
            start, home = next((start, home) for start, end, home in homes if start <= low and high <= end)
            return Address(home.region, home.at + address - start)

        for launch in launches:
            sizes = list(map(fixed, launch.sizes))
            tasks, scratch_bytes = self._kernel(launch.spec).needs(sizes, list(map(fixed, launch.addresses)))
            if tasks > 0:
                buffers = list(map(locate, launch.buffers))
                self.run.append(Call(launch.spec, sizes, buffers, tasks, Address(Region.WORKSPACE, top)))
            self.workspace_bytes = max(self.workspace_bytes, top + scratch_bytes)
        if (check := workload.check) and check.notes.size and launches:
            self.run.append(Check(locate(View.of(check.notes)), check.notes.size, check.status))

    def _kernel(self, spec: KernelSpec) -> Kernel:
        if spec not in self._kernels:
            spec.emit(kernel := Kernel(self.target))
            self._kernels[spec], self.sources[spec] = kernel, kernel.finish()
        return self._kernels[spec]

    def _in_arena(self, array: Array) -> int | None:
        """The offset of an array among the tensors. One without elements may have any."""
        start, end = self._arena
        return 0 if not array.size else array.ctypes.data - start if start <= array.ctypes.data < end else None

    def _outside_arrays(self, views: Iterable[View]) -> list[Array]:
        """List the arrays under these views that are no tensors of the plan, but for those that lie in others."""
        bases = (view.base for view in views if isinstance(view.base, np.ndarray))
        arrays = {byte_bounds(each): each for each in bases if self._in_arena(each) is None}
        return [
            array
            for (low, high), array in arrays.items()
            if not any(start <= low and high <= end and (start, end) != (low, high) for start, end in arrays)
        ]


def _spanned_bytes(array: Array) -> Array:
    """View the memory from an array's lowest byte to its highest, in which its strides still hold."""
    low, high = byte_bounds(array)
    lowest = array[(*(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides), ...)]
    return as_strided(lowest.reshape(1).view(np.uint8), (high - low,), (1,), writeable=False)


def _aligned(size: int) -> int:
    return ceil_divide(size, ALIGNMENT) * ALIGNMENT
