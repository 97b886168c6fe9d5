"""The statements of the kernel language.

A kernel is Python that runs once, to write a function. A `for` over one of `Kernel`'s iterators becomes a
loop in that function (so never `break` out of one); any other `for` is unrolled.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import FLOAT, INT64, POINTER, Index, Int, Mask, Pointer, Vector, splat

ENTRY_POINT = "kernel"
BYTE = ir.IntType(8)
_ALIGNMENT = 128


class Variable:
    """A vector that changes from one iteration of a loop to the next. It lives in a register."""

    def __init__(self, slot: ir.Value, initial: Vector) -> None:
        self._slot, self._builder = slot, initial.builder
        self.value = initial

    @property
    def value(self) -> Vector:
        return Vector(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, vector: Vector) -> None:
        self._builder.store(vector.value, self._slot)


class Kernel:
    """The function being written: `void kernel(void **buffers, int64 begin, int64 end, void *scratch)`.

    Called with `begin == end`, it only writes its number of tasks and its bytes of scratch memory to `scratch`.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes
        self._task_count: Int = 0
        self._scratch_bytes: Int = 0
        signature = ir.FunctionType(ir.VoidType(), [POINTER, INT64, INT64, POINTER])
        self._function = ir.Function(ir.Module(), signature, ENTRY_POINT)
        self._function.attributes.add("nounwind")
        self._prologue = ir.IRBuilder(self._function.append_basic_block())
        self._body = self._function.append_basic_block()
        self._builder = ir.IRBuilder(self._body)

    def buffer(self, position: int) -> Pointer:
        """One of the arrays that the kernel is launched with."""
        entry = self._prologue.gep(self._function.args[0], [INT64(position)], source_etype=POINTER)
        return Pointer(self._builder, self._prologue.load(entry, typ=POINTER), self.lanes)

    def size(self, position: int) -> Index:
        """One of the spec's `sizes`: a number that the code does not depend on, so that many shapes share it."""
        entry = self._prologue.gep(self._function.args[0], [INT64(-1 - position)], source_etype=INT64)
        return Index(self._builder, self._prologue.load(entry, typ=INT64))

    def scratch(self, floats: Int) -> Pointer:
        """Aligned memory that belongs to the calling thread, and lasts for one task. Ask before `tasks`."""
        start = self._builder.gep(self._function.args[3], [self.index(self._scratch_bytes).value], source_etype=BYTE)
        self._scratch_bytes += (floats * 4 + (_ALIGNMENT - 1)) // _ALIGNMENT * _ALIGNMENT
        return Pointer(self._builder, start, self.lanes)

    def index(self, value: Int) -> Index:
        return value if isinstance(value, Index) else Index(self._builder, INT64(value))

    def vector(self, value: float | Index) -> Vector:
        """`value` as a float in every lane."""
        if isinstance(value, Index):
            return Vector(self._builder, splat(self._builder, self._builder.sitofp(value.value, FLOAT), self.lanes))
        return Vector(self._builder, ir.VectorType(FLOAT, self.lanes)(None)).filled(value)

    def leading_lanes(self, count: Index) -> Mask:
        """True in the first `count` lanes."""
        return self.vector(0).lane_numbers() < self.vector(count)

    def variable(self, initial: Vector | float) -> Variable:
        vector = initial if isinstance(initial, Vector) else self.vector(initial)
        return Variable(self._prologue.alloca(vector.value.type), vector)

    def tasks(self, count: Int) -> Iterator[Index]:
        """The outermost loop, over this call's share of `count` tasks. No two may write the same element."""
        self._task_count = count
        _, begin, end, _ = self._function.args
        return self.range(Index(self._builder, begin), Index(self._builder, end))

    def first_task(self) -> Index:
        """Where this call starts. Each later task finds the scratch memory as the task before it left it."""
        return Index(self._builder, self._function.args[1])

    def range(self, start: Int, stop: Int, step: int = 1) -> Iterator[Index]:
        builder = self._builder
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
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

    def tiles(self, total: int, size: int) -> Iterator[tuple[Index, int]]:
        """The start and the length of each tile: a loop over the whole ones, and then the remainder."""
        whole = total - total % size
        for start in self.range(0, whole, size):
            yield start, size
        if whole < total:
            yield self.index(whole), total - whole

    def tile_length(self, start: Index, total: int, size: int) -> Iterator[int]:
        """Branch on the length of the tile at `start`, a multiple of `size`, so that the body knows it."""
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
        """The offset and the lane count of each vector in `length` elements."""
        return [(offset, min(self.lanes, length - offset)) for offset in range(0, length, self.lanes)]

    @contextmanager
    def when(self, condition: Mask) -> Iterator[None]:
        with self._builder.if_then(condition.value):
            yield

    def finish(self) -> str:
        """The function as LLVM assembly."""
        builder, (_, begin, end, scratch) = self._builder, self._function.args
        with builder.if_then(builder.icmp_signed("==", begin, end)):
            for position, need in enumerate((self._task_count, self._scratch_bytes)):
                builder.store(self.index(need).value, builder.gep(scratch, [INT64(position)], source_etype=INT64))
        self._prologue.branch(self._body)
        self._builder.ret_void()
        return str(self._function.module)


class KernelSpec(ABC):
    """All that a kernel's code depends on besides the target. Equal specs share code, so make it frozen."""

    @abstractmethod
    def emit(self, k: Kernel) -> None:
        """Write the kernel, as a loop over `k.tasks(...)`."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """What `k.size(n)` reads at run time. Declare those fields with `attrs.field(eq=False)`."""
        return ()

    @property
    @abstractmethod
    def cost(self) -> int:
        """About how many multiply-adds would take as long. It decides whether threads pay."""


STREAMING_COST = 8
"""The cost of an element that is loaded for a single use."""


def ceil_divide(size: int, divisor: int) -> int:
    return -(-size // divisor)
