"""Reduces along the middle axis of [outer, length, inner], for Reduce, softmax and the normalizations.

The `length` elements that are reduced together are a line. Vectors cover the lines in one of three ways:

    inner > 1                   a lane for each line, and neighbouring lines lie side by side      spacing 1
    inner == 1, short lines     a lane for each line, loaded with a stride                         spacing length
    inner == 1, long lines      a vector runs along one line, and its lanes are folded at the end  spacing None
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator

import attrs

from netwright.backends.common.accumulation import is_long_sum
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Mask, Pointer, Vector
from netwright.core import Dim, Shape, dims
from netwright.layers import ReduceOperation


@attrs.frozen
class Lines:
    """How vectors cover the lines. The code depends on the sizes only through the last vector's lane count."""

    outer: Dim = attrs.field(eq=False)
    length: Dim = attrs.field(eq=False)
    inner: Dim = attrs.field(eq=False)
    lanes: int
    """Often several registers' worth, which gives independent sums and whole cache lines."""
    tail: int | None
    """The lanes of the last vector, or 0 if that is whole. None if only the run-time sizes tell."""
    spacing: int | None
    """How far apart the lines of neighbouring lanes start, or None if a vector runs along one line."""
    is_long: bool

    @staticmethod
    def of(outer: Dim, length: Dim, inner: Dim, target: Target) -> "Lines":
        """Choose the way to cover [outer, length, inner] on this target."""
        spacing: int | None
        if inner != 1:
            wanted = 1 << (inner - 1).bit_length() if isinstance(inner, int) else 2 * target.lanes
            lanes, covered, spacing = min(4 * target.lanes, wanted), inner, 1
        elif isinstance(length, int) and 1 < length < target.lanes:
            lanes, covered, spacing = target.lanes, outer, length
        else:
            lanes, covered, spacing = 2 * target.lanes, length, None
        is_long = not isinstance(length, int) or is_long_sum(length // lanes if spacing is None else length)
        return Lines(
            outer, length, inner, lanes, covered % lanes if isinstance(covered, int) else None, spacing, is_long
        )

    def tasks(self, k: Kernel) -> Iterator["Line"]:
        """Loop over the kernel's tasks, each of which is one line or one vector of lines."""
        outer, length, inner = map(k.size, range(3))
        if self.spacing is None:
            for row in k.tasks(outer):
                yield Line(k, self, row * length, row, self.lanes)
            return
        matrices, covered = (outer, inner) if self.spacing == 1 else (k.index(1), outer)
        strips = ceil_divide(covered, self.lanes)
        for task in k.tasks(matrices * strips):
            matrix, first = task // strips, task % strips * self.lanes
            start, result = matrix * length * inner + first * self.spacing, matrix * inner + first
            is_short = covered - first < self.lanes
            with k.when(~is_short):
                yield Line(k, self, start, result, self.lanes)
            if self.tail == 0:
                continue
            with k.when(is_short):
                if self.tail or self.spacing == 1:
                    yield Line(k, self, start, result, self.tail or self.leading(k, covered - first))
                else:  # no mask serves a strided load
                    for line in k.range(0, covered - first):
                        yield Line(k, self, start + line * self.spacing, result + line, 1)

    def leading(self, k: Kernel, count: Index) -> Mask:
        """The mask of the first `count` lanes."""
        numbers = k.buffer(0).with_lanes(self.lanes).filled(0).lane_numbers()
        return numbers < numbers.converted(count)


Piece = tuple[Index, int | Mask]
"""A position along a line, and the lanes that are used there: the first so many, or those of a mask."""


def _load(source: Pointer, lanes: int | Mask, stride: int) -> Vector:
    if isinstance(lanes, int):
        return source.load(lanes, stride)
    return source.load_where(lanes) if stride else source.load(stride=0)


def _store(target: Pointer, value: Vector, lanes: int | Mask, stride: int = 1) -> None:
    if isinstance(lanes, int):
        target.scatter(value, lanes, stride)
    else:
        target.store_where(value, lanes)


@attrs.frozen(eq=False)
class Line:
    """One line, or `count` of them side by side, that a task reads from buffer 1 and writes to buffer 0."""

    k: Kernel
    lines: Lines
    start: Index
    result: Index
    count: int | Mask

    def pieces(self) -> Iterator[Piece]:
        """Loop along the line, a vector at a time."""
        k, length, lanes, tail = self.k, self.k.size(1), self.lines.lanes, self.lines.tail
        if self.lines.spacing is not None:
            yield from ((position, self.count) for position in k.range(0, length))
            return
        whole = length - (length % lanes if tail is None else tail)
        yield from ((position, lanes) for position in k.range(0, whole, lanes))
        if tail is None:
            with k.when(whole < length):
                yield whole, self.lines.leading(k, length - whole)
        elif tail:
            yield whole, tail

    def load(self, piece: Piece, buffer: int = 1) -> Vector:
        """Read a piece of the input, or of another buffer of its shape."""
        return _load(self._address(buffer, piece), piece[1], self.lines.spacing or 1)

    def load_shared(self, piece: Piece, buffer: int) -> Vector:
        """Read a piece of a buffer that holds one line for all, such as a scale."""
        return _load(self._buffer(buffer) + piece[0], piece[1], int(self.lines.spacing is None))

    def store(self, piece: Piece, value: Vector) -> None:
        """Write a piece of an output that has the input's shape."""
        _store(self._address(0, piece), value, piece[1], self.lines.spacing or 1)

    def store_result(self, value: Vector) -> None:
        """Write each line's one number, to an output [outer, inner]."""
        _store(self._buffer(0) + self.result, value, 1 if self.lines.spacing is None else self.count)

    def fold(
        self, term: Callable[[Piece], Vector], combine: Callable[[Vector, Vector], Vector], neutral: float, wide: bool
    ) -> Vector:
        """Combine each line's terms, starting from `neutral`.

        The result is in each of its lanes, as float64 if `wide`. Then the terms may be float64 already.
        """
        initial, is_along = self._buffer(0).filled(neutral), self.lines.spacing is None
        total = self.k.variable(initial.widened() if wide else initial)
        for piece in self.pieces():
            value, used = term(piece), piece[1]
            if is_along and used != self.count:
                value = (used if isinstance(used, Mask) else value.lane_numbers() < used).select(value, neutral)
            total.value = combine(total.value, value.widened() if wide else value)
        return total.value.lane_fold(combine) if is_along else total.value

    def sum(self, term: Callable[[Piece], Vector], averaged: bool = False, wide: bool = False) -> Vector:
        """Add up, or average, each line's terms.

        It works in float64 if `wide` or the line is long, and gives float32.
        """
        wide = wide or self.lines.is_long
        total = self.fold(term, Vector.__add__, 0, wide)
        if averaged:
            total /= total.converted(self.k.size(1))
        return total.narrowed() if wide else total

    def _buffer(self, position: int) -> Pointer:
        return self.k.buffer(position).with_lanes(self.lines.lanes)

    def _address(self, buffer: int, piece: Piece) -> Pointer:
        return self._buffer(buffer) + self.start + (piece[0] * self.k.size(2) if self.lines.spacing == 1 else piece[0])


@attrs.frozen
class LineKernel(KernelSpec):
    """The base of the kernels over lines, whose three sizes are read at run time."""

    lines: Lines

    @property
    def sizes(self) -> Shape:
        return self.lines.outer, self.lines.length, self.lines.inner

    @property
    def cost(self) -> Dim:
        return dims.product(self.sizes) * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        for line in self.lines.tasks(k):
            self.emit_line(line)

    @abstractmethod
    def emit_line(self, line: Line) -> None:
        """Write the work of one task."""


@attrs.frozen
class Reduce(LineKernel):
    """Takes the sum, mean, extreme or L2 norm of each line. Buffers: the output [outer, inner], the input."""

    operation: ReduceOperation

    def emit_line(self, line: Line) -> None:
        def square(piece: Piece) -> Vector:
            value = line.load(piece).widened()  # so that it neither overflows nor vanishes
            return value * value

        if self.operation is ReduceOperation.MAX:
            result = line.fold(line.load, Vector.maximum, -math.inf, wide=False)
        elif self.operation is ReduceOperation.MIN:
            result = line.fold(line.load, Vector.minimum, math.inf, wide=False)
        elif self.operation is ReduceOperation.L2_NORM:
            result = line.fold(square, Vector.__add__, 0, wide=True).sqrt().narrowed()
        else:
            result = line.sum(line.load, averaged=self.operation is ReduceOperation.MEAN, wide=True)
        line.store_result(result)


@attrs.frozen
class Softmax(LineKernel):
    """Computes `exp(beta * x - peak) / their sum`, or its logarithm, in three passes.

    Buffers: the output, the input.
    """

    beta: float
    is_logarithmic: bool

    def emit_line(self, line: Line) -> None:
        def score(piece: Piece) -> Vector:
            return line.load(piece) if self.beta == 1 else line.load(piece) * self.beta

        def power(piece: Piece) -> Vector:
            value = (score(piece) - peak).exp()
            if not self.is_logarithmic:
                line.store(piece, value)
            return value

        # The peak may pass over a NaN, which reaches the sum anyway.
        peak = line.fold(score, lambda best, rival: (rival > best).select(rival, best), -math.inf, wide=False)
        total = line.sum(power)
        correction = total.log() if self.is_logarithmic else 1 / total
        for piece in line.pieces():
            value = score(piece) - peak - correction if self.is_logarithmic else line.load(piece, 0) * correction
            line.store(piece, value)


@attrs.frozen
class Normalization(LineKernel):
    """Computes `d / sqrt(mean(d * d) + epsilon) * scale + bias`, where `d` is `x`, less its mean if `is_centered`.

    Buffers: the output, the input, and then those of the scale and the bias that exist, each one line long.
    """

    epsilon: float
    is_centered: bool
    has_scale: bool
    has_bias: bool

    def emit_line(self, line: Line) -> None:
        def deviation(piece: Piece) -> Vector:
            return line.load(piece) if mean is None else line.load(piece) - mean

        def square(piece: Piece) -> Vector:
            value = deviation(piece)
            return value * value

        mean = line.sum(line.load, averaged=True) if self.is_centered else None
        factor = 1 / (line.sum(square, averaged=True) + self.epsilon).sqrt()
        for piece in line.pieces():
            value = deviation(piece) * factor
            if self.has_scale:
                value *= line.load_shared(piece, 2)
            if self.has_bias:
                value += line.load_shared(piece, 2 + self.has_scale)
            line.store(piece, value)
