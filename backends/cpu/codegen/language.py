"""Defines the statements of the kernel language: loops, branches, variables and memory.

A kernel is Python that runs once, to write a function. A `for` over one of `Kernel`'s iterators becomes a
loop in that function (so never `break` out of one); any other `for` is unrolled.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, overload

from llvmlite import ir

from netwright.backends.cpu.codegen.folding import folded
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import (
    FLOAT,
    INT64,
    POINTER,
    Builder,
    Index,
    Int,
    Mask,
    Pointer,
    Vector,
    splat,
)
from netwright.core import Array, Dim, SymbolicDim
from netwright.core.runtime.views import View
from netwright.core.types.expressions import interpret

ENTRY_POINT = "kernel"
BYTE = ir.IntType(8)
SIGNATURE = ir.FunctionType(ir.VoidType(), [POINTER, INT64, INT64, POINTER])
_ALIGNMENT = 128


class Variable:
    """A vector that changes from one iteration of a loop to the next, and lives in a register.

    Make one with `Kernel.variable`, and update it with `total.value += x`.
    """

    def __init__(self, slot: ir.Value, initial: Vector) -> None:
        self._slot, self._builder = slot, initial.builder
        self.value = initial

    @property
    def value(self) -> Vector:
        """The vector that it holds at this point of the kernel. Assign to it to change that."""
        return Vector(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, vector: Vector) -> None:
        self._builder.store(vector.value, self._slot)


class Kernel:
    """The function that `KernelSpec.emit` writes: its arguments, its loops and its branches.

    In C it would be `void kernel(void **buffers, int64 begin, int64 end, void *scratch)`, which runs the tasks from
    `begin` to `end`. Called with the two equal, it only writes to `scratch` how many tasks and bytes it needs.

    Where a method takes an `Int`, that is a Python integer, an `Index`, or a symbolic size from the spec's fields.
    `target` is the processor, and `lanes` the number of floats in its vectors.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes
        self._task_count: Int = 0
        self._scratch_bytes: Int = 0
        self._function = ir.Function(ir.Module(), SIGNATURE, ENTRY_POINT)
        self._function.attributes.add("nounwind")
        self._sizes: dict[SymbolicDim, ir.Value] = {}
        self._arguments: dict[ir.Value, int] = {}
        self._prologue = Builder(self._function.append_basic_block(), self._size_of, target)
        self._body = self._function.append_basic_block()
        self._builder = Builder(self._body, self._size_of, target)

    def buffer(self, position: int) -> Pointer:
        """The address of one of the arrays that the kernel is launched with, counted from 0."""
        entry = self._prologue.gep(self._function.args[0], [INT64(position)], source_etype=POINTER)
        self._arguments[address := self._prologue.load(entry, typ=POINTER)] = position
        return Pointer(self._builder, address, self.lanes)

    def size(self, position: int) -> Index:
        """Read one of the spec's `sizes` at run time. The code does not depend on it, so many shapes share the code."""
        entry = self._prologue.gep(self._function.args[0], [INT64(-1 - position)], source_etype=INT64)
        self._arguments[size := self._prologue.load(entry, typ=INT64)] = -1 - position
        return Index(self._builder, size)

    def scratch(self, floats: Int) -> Pointer:
        """Reserve aligned memory for so many floats, which belongs to the calling thread. Ask before `tasks`."""
        start = self._builder.gep(self._function.args[3], [self.index(self._scratch_bytes).value], source_etype=BYTE)
        size = self.index(floats) if isinstance(floats, SymbolicDim) else floats
        self._scratch_bytes += ceil_divide(size * 4, _ALIGNMENT) * _ALIGNMENT
        return Pointer(self._builder, start, self.lanes)

    def index(self, value: Int) -> Index:
        """Any `Int` as an `Index`."""
        return Index(self._builder, self._builder.integer(value))

    def vector(self, value: float | Index) -> Vector:
        """A vector with `value`, as a float, in every lane."""
        if isinstance(value, Index):
            return Vector(self._builder, splat(self._builder, self._builder.sitofp(value.value, FLOAT), self.lanes))
        return Vector(self._builder, ir.VectorType(FLOAT, self.lanes)(None)).filled(value)

    def leading_lanes(self, count: Index) -> Mask:
        """A mask that is true in the first `count` lanes, for `Pointer.load_where` and `store_where`."""
        return self.vector(0).lane_numbers() < self.vector(count)

    def variable(self, initial: Vector | float) -> Variable:
        """Make a vector that a loop can update. It starts as `initial`, each time that this point is reached."""
        vector = initial if isinstance(initial, Vector) else self.vector(initial)
        return Variable(self._prologue.alloca(vector.value.type), vector)

    def tasks(self, count: Int) -> Iterator[Index]:
        """Loop over this call's share of `count` tasks. It is the outermost loop, which threads divide among them.

        No two tasks may write the same element.
        """
        self._task_count = self.index(count)
        _, begin, end, _ = self._function.args
        return self.range(Index(self._builder, begin), Index(self._builder, end))

    def first_task(self) -> Index:
        """The task at which this call starts. Each later task finds the scratch memory as the one before left it."""
        return Index(self._builder, self._function.args[1])

    def range(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Index]:
        """Loop from `start` up to `stop`, at run time. `step` is positive."""
        builder = self._builder
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and stop - start <= step:
            yield from map(self.index, range(start, stop, step))
            return
        first, before = self.index(start), builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch((first < stop).value, body, after)
        builder.position_at_end(body)
        counter = Index(builder, builder.phi(INT64))
        yield counter
        following = counter + step
        counter.value.add_incoming(first.value, before)
        counter.value.add_incoming(following.value, builder.block)
        builder.cbranch((following < stop).value, body, after)
        builder.position_at_end(after)

    def tiles(self, total: Int, size: int) -> Iterator[tuple[Index, int]]:
        """Loop over `total` elements in tiles of `size`, giving each tile's start and length.

        The body is emitted once for the whole tiles and once for the remainder, so the length is a Python integer.
        A remainder that is known only at run time comes in powers of two, with a body for each.
        """
        whole = total - total % size
        for start in self.range(0, whole, size):
            yield start, size
        if not isinstance(total, int):
            rest = self.index(total) % size
            for length in reversed([1 << bit for bit in range((size - 1).bit_length())]):
                with self.when(rest // length % 2 > 0):
                    yield rest // (2 * length) * (2 * length) + whole, length
        elif total % size:
            yield self.index(whole), total % size

    def tile_length(self, start: Index, total: int, size: int) -> Iterator[int]:
        """Branch on the length of one tile, so that the body knows it as a Python integer.

        Args:
            start: where the tile starts, a multiple of `size`.
            total: the number of elements that the tiles cover. The last tile may be short.
            size: the length of a whole tile.
        """
        whole = total - total % size
        if whole in (0, total):
            yield min(size, total)
            return
        with self._builder.if_else((start < whole).value) as (then, otherwise):
            with then:
                yield size
            with otherwise:
                yield total - whole

    def vectors(self, length: int) -> list[tuple[int, int]]:
        """List the offset and the lane count of each vector in `length` elements. A loop over these is unrolled."""
        return [(offset, min(self.lanes, length - offset)) for offset in range(0, length, self.lanes)]

    @contextmanager
    def when(self, condition: Mask) -> Iterator[None]:
        """Run the body of a `with` only if `condition` holds. For a mask of lanes, pass `mask.any()`."""
        with self._builder.if_then(condition.value):
            yield

    def finish(self) -> str:
        """End the function, and return it as LLVM assembly. `emit` does not call this."""
        builder, (_, begin, end, scratch) = self._builder, self._function.args
        with builder.if_then(builder.icmp_signed("==", begin, end)):
            for position, need in enumerate((self._task_count, self._scratch_bytes)):
                builder.store(self.index(need).value, builder.gep(scratch, [INT64(position)], source_etype=INT64))
        self._prologue.branch(self._body)
        self._builder.ret_void()
        return str(self._function.module)

    def needs(self, sizes: Sequence[int], addresses: Sequence[int]) -> tuple[int, int]:
        """Work out, without running it, how many tasks and bytes of scratch memory it has with these arguments."""
        arguments = dict(enumerate([*reversed(sizes), *addresses], -len(sizes)))
        known = {value: arguments[position] for value, position in self._arguments.items() if position in arguments}
        tasks, scratch = (folded(self.index(each).value, known) for each in (self._task_count, self._scratch_bytes))
        return tasks, scratch

    def _size_of(self, dim: SymbolicDim) -> ir.Value:
        """Compute an expression once, on entry. Each of its names is the position of a run-time size."""

        def leaf(value: int | str) -> Index:
            return Index(self._prologue, self.size(int(value)).value if isinstance(value, str) else INT64(value))

        if dim not in self._sizes:
            self._sizes[dim] = interpret(dim, leaf, _CALLS).value
        return self._sizes[dim]


def _floor_divide(dividend: Index, divisor: Index) -> Index:
    """Divide as Python does, by a divisor that is 0 only where the result is not used."""
    divisor = divisor.maximum(1)
    return (dividend < 0).select(-ceil_divide(-dividend, divisor), dividend // divisor)


_CALLS = {"+": Index.__add__, "*": Index.__mul__, "//": _floor_divide, "min": Index.minimum, "max": Index.maximum}


class KernelSpec(ABC):
    """Describes a kernel by all that its code depends on besides the target, and writes that code.

    Equal specs share their machine code, so make a subclass with `attrs.frozen`. It defines `emit` and `cost`.
    A field that holds a symbolic size is read at run time, and `emit` uses it like any `Int`.
    """

    @abstractmethod
    def emit(self, k: Kernel) -> None:
        """Write the kernel into `k`, as a loop over `k.tasks(...)`."""

    @property
    def sizes(self) -> tuple[Dim, ...]:
        """The numbers that `k.size(n)` reads at run time. Declare their fields with `attrs.field(eq=False)`."""
        return ()

    @property
    @abstractmethod
    def cost(self) -> Dim:
        """The kernel's time, as about how many multiply-adds would take as long. It decides whether threads pay."""


Call = tuple[KernelSpec, Sequence[Array | View]]
"""A kernel and its buffers, in the order in which `Kernel.buffer` numbers them."""
STREAMING_COST = 8
"""The cost of an element that is loaded for a single use."""


@overload
def ceil_divide(size: int, divisor: int) -> int: ...
@overload
def ceil_divide(size: Index, divisor: Int) -> Index: ...
@overload
def ceil_divide(size: Dim, divisor: Dim) -> Dim: ...
def ceil_divide(size: Any, divisor: Any) -> Any:
    """Divide by a positive number, rounding up."""
    return (size + (divisor - 1)) // divisor
