"""Keeps a model's variables in memory of their own, where kernels read and write them in place.

A run reads one of two buffers and writes the other. A variable that a run only appends to has one buffer, with its
growing axis outermost and room to spare. Either way a run leaves the old value as it was, so it may fail at any point.
"""

import math
from collections.abc import Hashable

import numpy as np

from netwright import layers as L
from netwright.backends.reference.control.state import misfit
from netwright.core import Array, ExecutionError, Layer, TensorInfo
from netwright.core.runtime.binding import Arena, Binding
from netwright.core.runtime.state import State, is_fresh
from netwright.core.runtime.views import Buffer, View
from netwright.core.types.layout import inverse


class Variable:
    """What one ReadState layer reads, and what the WriteState after it writes. Runs use it in turn."""

    def __init__(self, read: Layer, state: State, initial: TensorInfo | None) -> None:
        """`initial` is the type of the initial value, unless that is known only after a pause."""
        assert isinstance(read.descriptor, L.ReadStateDescriptor)
        self._layer, self._read, self._state, self._initial = read, read.descriptor, state, initial
        self._arenas, self._buffers, self._moves = (Arena(), Arena()), (Buffer(), Buffer()), 0
        self._held: tuple[View, TensorInfo] | None = None
        self._written: View | None = None
        self._value: Array | None = None
        self._turn = 0

    def read_in_place(self, info: TensorInfo, appends: bool) -> View:
        """Return where a run finds the value."""
        self._held = self._view(self._buffers[0], info, appends), info
        return self._held[0]

    def write_in_place(self, info: TensorInfo, appends: bool) -> View:
        """Return where a run must leave the new value."""
        self._written = self._view(self._buffers[not appends], info, appends)
        return self._written

    def begin(self) -> Hashable:
        """Look up the value as a run starts. Returns all that a binding depends on, besides the inputs."""
        self._value = value = self._state.read(self._read.variable)
        self._turn = int(value is not None and self._arenas[1].holds(value))
        return self._turn, self._moves, None if value is None else (value.shape, value.dtype)

    def bind(self, binding: Binding) -> None:
        """Give a new binding the names that the value decides, and raise if it does not fit them."""
        read, value = self._read, self._value
        binding[is_fresh(read.variable)] = value is None
        if self._initial is None:
            return
        shape = binding.evaluate(self._initial.shape) if value is None else value.shape
        if read.dimension and read.growing_axis is not None:
            binding.setdefault(read.dimension, shape[read.growing_axis])
        if self._held:
            view, info = self._held
            dtype = view.dtype if value is None else value.dtype
            if (shape, dtype) != (binding.evaluate(view.shape), view.dtype):
                reason = misfit(read, shape, dtype, binding.info(info), value is None)
                raise ExecutionError(str(self._layer.fault(reason or "")))

    def place(self, binding: Binding) -> None:
        """Make room for the value and the next, and tell a new binding where they lie."""
        for view in (self._held and self._held[0], self._written):
            if view and isinstance(view.base, Buffer):
                arena = self._arenas[self._turn ^ self._buffers.index(view.base)]
                size = math.prod(binding.evaluate(view.shape)) * view.itemsize
                self._moves += size > len(arena.bytes)
                arena.reserve(size)
                binding.places[view.base] = arena, 0

    def load(self, binding: Binding) -> None:
        """Copy in a value that lies elsewhere: one that was set, or one whose buffer has just been outgrown."""
        value, self._value = self._value, None
        if self._held and value is not None and not self._arenas[self._turn].holds(value):
            np.copyto(binding.array(self._held[0]), value)

    def keep(self, binding: Binding) -> None:
        """Make what the run has written the value, once the run ends."""
        if self._written:
            self._state.keep(self._read.variable, binding.array(self._written))

    def release_memory(self) -> None:
        """Let go of the buffers. The one that holds the value lasts as long as that does."""
        self._moves += 1
        for arena in self._arenas:
            arena.release()

    def _view(self, buffer: Buffer, info: TensorInfo, appends: bool) -> View:
        order = list(range(info.rank))
        if appends and self._read.growing_axis is not None:
            order.insert(0, order.pop(self._read.growing_axis))
        stored = View.dense(buffer, [info.shape[axis] for axis in order], info.data_type.numpy)
        return stored.transpose(inverse(tuple(order)))


def appending_layer(read: Layer, write: Layer) -> Layer | None:
    """The Concat by which a variable's new value is its old one and more along its growing axis, if there is one."""
    assert isinstance(read.descriptor, L.ReadStateDescriptor)
    value, axis = write.source(1), read.descriptor.growing_axis
    concat, rank = value.layer.descriptor, value.info.rank
    if axis is None or not isinstance(concat, L.OriginsDescriptor) or concat.axis is None:
        return None
    is_same = value.layer.source() is read.output and read.output.info.quantization == value.info.quantization
    return value.layer if is_same and concat.axis % rank == axis % rank else None
