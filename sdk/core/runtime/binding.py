"""Gives numbers to a plan's named sizes, and places to its buffers, for the runs at one set of sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import attrs
import numpy as np

from netwright.core.errors import ExecutionError
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.fields import replace_held
from netwright.core.runtime.handles import ITensorHandle, TensorHandle, aligned_empty
from netwright.core.runtime.views import Buffer, View
from netwright.core.types.data_type import Array
from netwright.core.types.dims import Dim, SymbolicDim
from netwright.core.types.expressions import evaluator
from netwright.core.types.tensor import TensorInfo

D = TypeVar("D", bound=BaseDescriptor)
PRIVATE = "§"
"""Starts the names that a plan gives to sizes."""
TYPICAL_SIZE = 256
"""What a name is taken to be, where a guess steers the choice of kernels."""


class Arena:
    """Host memory that grows to the most that is asked of it. It starts empty, or as the bytes of `contents`."""

    def __init__(self, contents: Array | None = None) -> None:
        self._hold(np.empty(0, np.uint8) if contents is None else contents.reshape(-1).view(np.uint8))

    @property
    def bytes(self) -> Array:
        """The memory."""
        return self._held[0]

    @property
    def address(self) -> int:
        """Where the memory starts."""
        return self._held[1]

    def holds(self, array: Array) -> bool:
        """Whether `array` is a view of this memory."""
        return array.base is not None and array.base is self.bytes.base

    def reserve(self, size: int) -> None:
        """Make room for `size` bytes. Growing loses the contents, and leaves room to spare, so that it is rare."""
        if size <= len(self.bytes):
            return
        spare = size // 4 if len(self.bytes) else 0
        self.release()
        try:
            self._hold(aligned_empty(size + spare, np.uint8))
        except (MemoryError, ValueError, OverflowError) as error:
            raise ExecutionError(f"the {size:,} bytes for these shapes cannot be had; use smaller inputs") from error

    def release(self) -> None:
        """Give the memory back."""
        self._hold(np.empty(0, np.uint8))

    def _hold(self, memory: Array) -> None:
        self._held = memory, memory.ctypes.data  # in one assignment, which Ctrl-C cannot split


Definition = Callable[["Binding"], int]
"""Works out the size of a name from the others."""


class Binding(dict[str, int]):
    """The size of each name, and the place of each `Buffer`. What follows from others is worked out on first use."""

    def __init__(self, sizes: Mapping[str, int], definitions: Mapping[str, Definition]) -> None:
        super().__init__(sizes)
        self._definitions = definitions
        self.places: dict[Buffer, tuple[Arena, int]] = {}
        """The arena of each buffer, and its offset there."""

    def __missing__(self, name: str) -> int:
        size = self[name] = self._definitions[name](self)
        return size

    def extended(self, sizes: Mapping[str, int]) -> Binding:
        """Copy this binding, with more sizes."""
        later = Binding({**self, **sizes}, self._definitions)
        later.places.update(self.places)
        return later

    def evaluate(self, dims: Iterable[Dim]) -> tuple[int, ...]:
        """The values of some expressions."""
        return evaluator(tuple(dims))(self)

    def info(self, info: TensorInfo) -> TensorInfo:
        """A type at these sizes, with its elements if inference knows them all."""
        return TensorInfo(self.evaluate(info.shape), info.data_type, info.quantization, elements=self._elements(info))

    def descriptor(self, descriptor: D) -> D:
        """A descriptor at these sizes. Its bodies are left as they are."""
        return replace_held(descriptor, SymbolicDim, lambda dim: self.evaluate([dim])[0])

    def address(self, buffer: Buffer) -> int:
        """Where a buffer starts."""
        arena, offset = self._place(buffer)
        return arena.address + offset

    def array(self, view: View) -> Array:
        """A view at these sizes, as an array that shares its memory."""
        numbers, rank = view.evaluate(self), len(view.shape)
        arena, start = self._place(view.base) if isinstance(view.base, Buffer) else (Arena(view.base), 0)
        if 0 in (shape := numbers[1 : 1 + rank]):
            return np.empty(shape, view.dtype)
        return np.ndarray(shape, view.dtype, arena.bytes, start + numbers[0], numbers[1 + rank :])

    def _place(self, buffer: Buffer) -> tuple[Arena, int]:
        if buffer.compute and buffer not in self.places:
            self.places[buffer] = Arena(np.ascontiguousarray(buffer.compute(self))), 0
        return self.places[buffer]

    def _elements(self, info: TensorInfo) -> tuple[object, ...] | None:
        if info.elements is None or not any(isinstance(each, SymbolicDim) for each in info.elements):
            return info.elements
        return self.evaluate(info.elements) if info.has_known_values else None


class VaryingTensorHandle(TensorHandle):
    """A tensor whose shape or place varies, as it is under one binding.

    A workload that `takes_any_size` reads `unbound` and `view`, which hold under every binding.
    """

    parent = None

    def __init__(self, unbound: TensorInfo, view: View, binding: Binding) -> None:
        self.unbound, self.view, self.binding = unbound, view, binding

    @functools.cached_property
    def info(self) -> TensorInfo:  # type: ignore[override]
        """The tensor's type under this binding."""
        if isinstance(self.view.base, Buffer) and self.view.base.compute:
            return TensorInfo.of(self._array, self.unbound.quantization)
        return self.binding.info(self.unbound)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.binding.evaluate(self.view.strides)

    @functools.cached_property
    def _array(self) -> Array:  # type: ignore[override]
        return self.binding.array(self.view)


def rebound(handle: ITensorHandle, binding: Binding) -> ITensorHandle:
    """The same tensor under another binding."""
    if isinstance(handle, VaryingTensorHandle):
        return VaryingTensorHandle(handle.unbound, handle.view, binding)
    return handle


@attrs.frozen
class Unbound:
    """What a plan adds to the queue descriptor of a layer whose sizes vary, for workloads that take any size."""

    parameters: BaseDescriptor
    """The descriptor, with its names."""
    binding: Binding
    """The sizes that the queue descriptor was made for."""
    typical: Callable[[Dim], int]
    """Guesses a size, for choosing among algorithms."""
