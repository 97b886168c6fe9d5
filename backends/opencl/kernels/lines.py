"""Reduces along lines, where a line is all the elements that differ only along some axes.

the input, arranged as [outer, length, inner]
a work-item folds its steps of a line in blocks, and blocks of blocks
it folds its vector's lanes, if that runs along the line
a team that shares the line folds its members' totals through local memory
"""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

import attrs

from netwright.backends.common.accumulation import is_long_sum
from netwright.backends.opencl.language import Index, Kernel, literal, vector_type
from netwright.backends.opencl.results import Destination
from netwright.backends.opencl.views import View

Shaped = TypeVar("Shaped", View, Destination)

_BLOCK = 64  # terms are added in blocks, and blocks in blocks, so rounding grows with the logarithm of the length
_NEIGHBOURS = 16  # work-items that read adjacent vectors, to make one memory transaction
_ENOUGH_ITEMS = 16384  # to keep a GPU busy without sharing lines
_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


@attrs.frozen
class Fold:
    """An operation on {0} and {1}, of a 32-bit type, whose order does not matter."""

    template: str
    identity: str
    scalar: str = "float"


SUM, PRODUCT = Fold("{0} + {1}", "0.0f"), Fold("{0} * {1}", "1.0f")
# OpenCL's `fmax` and `fmin` would drop a NaN.
MAX = Fold("(({0} < {1}) | ({1} != {1})) ? {1} : {0}", "(-INFINITY)")
MIN = Fold("(({0} > {1}) | ({1} != {1})) ? {1} : {0}", "INFINITY")


class Total:
    """Folds up to `terms` floats in each lane, one by one. A long sum carries its rounding error along (Kahan)."""

    def __init__(self, kernel: Kernel, fold: Fold, width: int, terms: int) -> None:
        self._kernel, self._fold, self._kind = kernel, fold, vector_type(width)
        self.name = kernel.fresh("total")
        self._excess = kernel.fresh("excess") if fold is SUM and is_long_sum(terms) else None
        kernel.line(*(f"{self._kind} {name} = {fold.identity};" for name in (self.name, self._excess) if name))

    def add(self, term: str) -> None:
        """Fold one more term into the variable `name`."""
        kernel, kind, total = self._kernel, self._kind, self.name
        if self._excess is None:
            kernel.line(f"{total} = {self._fold.template.format(total, term)};")
            return
        term, before = kernel.let(kind, f"{term} - {self._excess}"), kernel.let(kind, total)
        kernel.line(f"{total} += {term};")
        kernel.line(f"{self._excess} = isfinite({total}) ? ({total} - {before}) - {term} : ({kind})0.0f;")


@attrs.frozen
class Step:
    """One vector of a work-item's share."""

    indices: list[Index]
    value: str
    positions: str
    """Of each lane, along its line."""


class Lines:
    """The lines of `input` along `axes`, shared out among a kernel's work-items.

    A vector runs along a line if the innermost axis is reduced, and otherwise across neighbouring lines. On a GPU,
    a team of work-items shares a long line. Call `fold` outside any block, since it may hold barriers.
    """

    def __init__(self, kernel: Kernel, input: View, axes: Collection[int]) -> None:
        self.kernel, shape = kernel, input.shape
        reduced = [axis for axis, size in enumerate(shape) if axis in axes and size != 1]
        inside = range(max(reduced, default=-1) + 1, len(shape))
        outside = [axis for axis in range(inside.start) if axis not in reduced]
        self._order = [*outside, *reduced, *inside]
        outer, self.length, inner = (math.prod(shape[axis] for axis in part) for part in (outside, reduced, inside))
        self._is_along = inner == 1
        self._shape = (outer, self.length) if self._is_along else (outer, self.length, inner)
        self.reduced_shape = (outer, 1, *self._shape[2:])
        view = self.arranged(input)
        self._input, self.width = kernel.reads(view), kernel.width(self._shape[-1])
        while len(view.axes[-1]) > 1 and view.axes[-1][-1][0] % self.width:
            self.width //= 2
        self.count = 1 if self._is_along else self.width
        """The lines that a work-item has at once, which are the lanes of what `fold` gives."""
        self.kind = vector_type(self.count)
        self._stride = self.width // self.count
        self._steps = -(-self.length // self._stride)
        self._share_out(outer, -(-inner // self.count))

    def arranged(self, tensor: Shaped) -> Shaped:
        """Arrange a tensor of the input's shape as the indices of a `Step` address it."""
        return tensor.transposed(self._order).reshaped(self._shape)

    def let(self, expression: str) -> str:
        """Name a float for each line."""
        return self.kernel.let(self.kind, expression)

    def first(self) -> str:
        """Name the first element of each line."""
        return self.let(self._input.load(self._indices(0), self.count))

    def fold(self, fold: Fold, term: Callable[[Step], str] = lambda step: step.value) -> str:
        """Fold each line's terms in one pass, and name the result. Every member of a team gets it."""
        counts = [-(-self._steps // self._team)]
        while counts[-1] > _BLOCK:
            counts.append(-(-counts[-1] // _BLOCK))
        total = self._fold_blocks(fold, term, [self._own_steps, *counts[1:]], None)
        width = self.width
        while width > self.count:
            width //= 2
            total = self.kernel.let(vector_type(width, fold.scalar), fold.template.format(f"{total}.lo", f"{total}.hi"))
        return total if self._team == 1 else self._fold_team(fold, total)

    def mean(self, term: Callable[[Step], str] = lambda step: step.value) -> str:
        """Name the mean of each line's terms."""
        return self.let(f"{self.fold(SUM, term)} / {literal(self.length)}")

    def scaled_length(self) -> tuple[str, str]:
        """Name a unit in which the squares neither overflow nor vanish, and the Euclidean length in that unit."""
        peak = self.fold(MAX, lambda step: f"fabs({step.value})")
        unit = self.let(f"(({peak} > 0.0f) & ({peak} < INFINITY)) ? {peak} : ({self.kind})1.0f")
        squares = self.fold(SUM, lambda step: self.square(f"{step.value} / {unit}"))
        return unit, self.let(f"sqrt({squares})")

    def square(self, expression: str) -> str:
        """The expression for the square of a step's vector, which is evaluated once."""
        value = self.kernel.let(vector_type(self.width), expression)
        return f"{value} * {value}"

    @contextmanager
    def each_step(self) -> Iterator[Step]:
        """Loop over this work-item's steps, to store a result for every element."""
        with self.kernel.block(f"if ({self._has_line})"), self.kernel.loop(self._own_steps) as number:
            yield self._step(number)

    @contextmanager
    def once(self) -> Iterator[list[Index]]:
        """Open a block that one member of a team enters, to store its result at these indices of `reduced_shape`."""
        with self.kernel.block(f"if ({self._has_line} && {self._member} == 0)"):
            yield self._indices(0)

    def _share_out(self, outer: int, columns: int) -> None:
        """Choose how many work-items share a line, set the kernel's range, and find this work-item's line."""
        kernel, tuning, items = self.kernel, self.kernel.tuning, outer * columns
        most = min(tuning.group_size, tuning.local_bytes // (4 * self.count))
        room = 1 if tuning.is_cpu else _power_of_two_below(most)
        if self._is_along:
            team = min(room, _power_of_two_below(self._steps // 2))
        else:
            team = _power_of_two_below(min(room // min(columns, _NEIGHBOURS), self._steps // 4, _ENOUGH_ITEMS // items))
        self._team, self._own_steps = team, str(self._steps)
        self._member, self._has_line = "0", "true"
        if team == 1:
            self._line, column = kernel.grid(outer, columns)
        else:
            teams = min(room // team, items)
            kernel.groups((-(-items // teams),), (teams * team,))
            self._local, self._me = kernel.fresh("shared"), kernel.let("int", "get_local_id(0)", "me")
            kernel.line(f"__local {vector_type(self.count, 'uint')} {self._local}[{teams * team}];")
            # Adjacent work-items read adjacent memory.
            if self._is_along:
                (place, self._member), self._spacing = kernel.unravel(self._me, (teams, team)), 1
            else:
                (self._member, place), self._spacing = kernel.unravel(self._me, (team, teams)), teams
            item = kernel.let("int", f"get_group_id(0) * {teams} + {place}", "item")
            # A spare team repeats the last line, so as to reach every barrier.
            self._has_line = f"{item} < {items}"
            self._line, column = kernel.unravel(kernel.let("int", f"min({item}, {items - 1})"), (outer, columns))
            self._own_steps = kernel.let("int", f"({self._steps + team - 1} - {self._member}) / {team}", "steps")
        self._columns = [] if self._is_along else [kernel.let("int", f"{column} * {self.count}", "x")]

    def _indices(self, position: Index) -> list[Index]:
        return [self._line, position, *self._columns]

    def _step(self, number: str) -> Step:
        position = self.kernel.let("int", f"({number} * {self._team} + {self._member}) * {self._stride}", "x")
        value = self.kernel.let(vector_type(self.width), self._input.load(self._indices(position), self.width))
        lanes = f"({vector_type(self.width, 'int')})({', '.join(map(str, range(self._stride)))})"
        return Step(self._indices(position), value, f"({lanes} + {position})")

    def _fold_blocks(self, fold: Fold, term: Callable[[Step], str], counts: list[Index], block: str | None) -> str:
        """Fold one `block` of the last of `counts`, which are of the steps, of the blocks of steps, and so on."""
        kernel, kind, total = self.kernel, vector_type(self.width, fold.scalar), self.kernel.fresh("total")
        kernel.line(f"{kind} {total} = ({kind})({fold.identity});")
        start = f"{block} * {_BLOCK}" if block else 0
        with kernel.loop(f"min({start} + {_BLOCK}, {counts[-1]})", start) as number:
            if len(counts) > 1:
                part = self._fold_blocks(fold, term, counts[:-1], number)
            else:
                step = self._step(number)
                part = kernel.let(kind, term(step))
                if self.length % self._stride:
                    part = kernel.let(kind, f"{step.positions} < {self.length} ? {part} : ({kind})({fold.identity})")
            kernel.line(f"{total} = {fold.template.format(total, part)};")
        return total

    def _fold_team(self, fold: Fold, own: str) -> str:
        """Combine the members' totals by halving, through local memory."""
        kernel, kind, bits = self.kernel, vector_type(self.count, fold.scalar), vector_type(self.count, "uint")

        def read(distance: str) -> str:
            return kernel.let(kind, f"as_{kind}({self._local}[{self._me} + {distance} * {self._spacing}])")

        kernel.line(f"{self._local}[{self._me}] = as_{bits}({own});", _BARRIER)
        with kernel.block(f"for (int reach = {self._team // 2}; reach > 0; reach /= 2)"):
            with kernel.block(f"if ({self._member} < reach)"):
                both = kernel.let(kind, fold.template.format(read("0"), read("reach")))
                kernel.line(f"{self._local}[{self._me}] = as_{bits}({both});")
            kernel.line(_BARRIER)
        total = read(f"-{self._member}")
        kernel.line(_BARRIER)
        return total


def _power_of_two_below(limit: int) -> int:
    """The largest power of two that is at most `limit`, or else 1."""
    return 1 << max(limit.bit_length() - 1, 0)
