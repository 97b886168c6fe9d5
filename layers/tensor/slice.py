"""Declares the layers that take part of a tensor, or its elements in reverse."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright.core import (
    UNKNOWN,
    Array,
    BaseDescriptor,
    Counterpart,
    Dim,
    Family,
    Operand,
    OutputSlot,
    Shape,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.runtime.views import Span
from netwright.core.types.layout import Permutation
from netwright.layers.builders import Ints, apply, as_ints, builder, index_operand
from netwright.layers.checks import axes_of, moved_axes, require_indices, require_per_tensor, require_shape
from netwright.layers.operands import Sizes, data_operand, given_once, integer_of, parameter_or_input

__all__ = [
    "ReverseDescriptor",
    "ReverseSequenceDescriptor",
    "StridedSliceDescriptor",
    "TriluDescriptor",
    "reverse",
    "reverse_sequence",
    "strided_slice",
    "trilu",
]

# Exporters write "to the end" as the largest int32 or int64.
_BEYOND_ANY_SIZE = 2**31 - 1


@layer_type("StridedSlice")
class StridedSliceDescriptor(BaseDescriptor):
    """Python's `begin[i]:end[i]:strides[i]` on each of `axes`. It is also Arm NN's Slice.

    Each list is a parameter or an input. Strides default to 1, and axes to the first ones. Bit `i` of a mask is
    about entry `i` of the lists.
    """

    family = Family.MOVEMENT
    traits = Trait.REARRANGES
    parameter_inputs = ("begin", "end", "strides", "axes")

    begin: tuple[Dim, ...] | None = None
    end: tuple[Dim, ...] | None = None
    strides: tuple[Dim, ...] | None = None
    axes: tuple[int, ...] | None = None
    begin_mask: int = 0
    """The entries of `begin` to leave open, as in `:end`."""
    end_mask: int = 0
    """The entries of `end` to leave open, as in `begin:`."""
    shrink_axis_mask: int = 0
    """The entries where `begin` is a single index, whose axis goes."""
    clamp_begin: bool = False
    """Whether going backwards from before the first element still takes that element, as in ONNX."""

    def _entries(self, rank: int, inputs: Sequence[TensorInfo | None]) -> dict[int, Any] | None:
        """The index or the slice of each axis that has one; None if the axes are not known yet."""
        begin, end = given_once("begin", self.begin, inputs[0]), given_once("end", self.end, inputs[1])
        strides = _given_or("strides", self.strides, inputs[2], (1,) * len(begin))
        axes = _given_or("axes", self.axes, inputs[3], tuple(range(len(begin))))
        require(
            len(begin) == len(end) == len(strides) == len(axes), "begin, end, strides and axes must be equally long"
        )
        require(0 not in strides, "a stride is 0; use 1 to take every element")
        fixed = [axis for axis in axes if isinstance(axis, int)]
        if len(fixed) < len(axes):
            require(not self.shrink_axis_mask, "an axis that goes must be known beforehand; give constant axes")
            return None
        entries: dict[int, Any] = {}
        for i, axis in enumerate(axes_of(fixed, rank)):
            start = None if self.begin_mask >> i & 1 else begin[i]
            stop = None if self.end_mask >> i & 1 else end[i]
            entries[axis] = (start or 0) if self.shrink_axis_mask >> i & 1 else slice(start, stop, strides[i])
        return entries

    def index(self, shape: tuple[int, ...], *inputs: Array | None) -> tuple[Any, ...]:
        """NumPy's index into an input of this shape, given the values of the other inputs."""
        infos = [None if array is None else TensorInfo.of(array.astype(np.int64)) for array in inputs]
        entries = self._entries(len(shape), infos) or {}
        for axis, entry in entries.items():
            if not isinstance(entry, slice):
                _check_index(entry, shape[axis])
            elif self.clamp_begin and entry.start is not None:
                entries[axis] = slice(max(entry.start, -shape[axis]), entry.stop, entry.step)
        return (*(entries.get(axis, slice(None)) for axis in range(len(shape))), ...)

    def spans(self, shape: Shape, result: Shape, *inputs: TensorInfo | None) -> list[Span]:
        """What it takes from each axis of `shape` to give `result`. Inference knows the other inputs' values."""
        entries, lengths, spans = self._entries(len(shape), inputs) or {}, iter(result), []
        for axis, size in enumerate(shape):
            if not isinstance(entry := entries.get(axis, slice(None, None, 1)), slice):
                spans.append(Span(_position(entry, size, 0, 0), 1))
                continue
            start = _position(entry.start, size, 0, 0 if entry.step > 0 else size - 1)
            # A start beyond the data that is not moved back here takes nothing.
            start = dims.maximum(start if entry.step > 0 else dims.minimum(start, size - 1), 0)
            length = next(lengths)
            spans.append(Span(0 if length == 0 else start, length, entry.step))
        return spans

    def infer(
        self,
        input: TensorInfo,
        begin: TensorInfo | None = None,
        end: TensorInfo | None = None,
        strides: TensorInfo | None = None,
        axes: TensorInfo | None = None,
    ) -> TensorInfo:
        require_per_tensor("input", input)
        if (entries := self._entries(input.rank, (begin, end, strides, axes))) is None:
            return input.with_shape([UNKNOWN] * input.rank)
        shape = []
        for axis, size in enumerate(input.shape):
            if isinstance(entry := entries.get(axis, slice(None, None, 1)), slice):
                shape.append(self._length(entry, size))
            else:
                _check_index(entry, size)
        return input.with_shape(shape)

    def _length(self, entry: slice, size: Dim) -> Dim:
        """How many elements a slice takes from an axis of `size`."""
        if not isinstance(entry.step, int):
            return UNKNOWN
        if entry.step > 0:
            low, high = _position(entry.start, size, 0, 0), _position(entry.stop, size, 0, size)
        else:
            low, high = _position(entry.stop, size, 1, 0), _position(entry.start, size, 1, size)
            high = dims.maximum(high, 1) if self.clamp_begin else high
        # This is min(high, size) - max(low, 0), in the form whose terms cancel best.
        spans = [a - b for a in (high, size) for b in ([low] if dims.is_nonnegative(low) else [low, 0])]
        return dims.ceil_divide(dims.maximum(functools.reduce(dims.minimum, spans), 0), abs(entry.step))

    def propagate(self, input: Array, *others: Array | None) -> Array:
        return np.asarray(input[self.index(input.shape, *others)])

    def commute(self, permutation: Permutation, input: TensorInfo, *lists: TensorInfo | None) -> Counterpart | None:
        if (entries := self._entries(input.rank, lists)) is None:
            return None
        gone = [axis for axis, entry in entries.items() if not isinstance(entry, slice)]
        return Counterpart(self.with_changes(axes=moved_axes(entries, permutation)), removed_axes=gone, dropped=[4])


def _given_or(name: str, parameter: Shape | None, input: TensorInfo | None, default: Shape) -> Shape:
    return default if parameter is None and input is None else given_once(name, parameter, input)


def _position(index: Dim | None, size: Dim, offset: int, default: Dim) -> Dim:
    """`index` counted from the front, plus `offset`. It may lie outside the axis."""
    if index is None:
        return default
    if isinstance(index, int) and not isinstance(size, int) and abs(index) >= _BEYOND_ANY_SIZE:
        return size if index > 0 else 0
    one_if_negative = dims.minimum(dims.maximum(-index, 0), 1)
    return index + size * one_if_negative + offset


def _check_index(index: Dim, size: Dim) -> None:
    is_outside = dims.is_negative(index + size) or dims.is_negative(size - 1 - index)
    require(not is_outside, f"the index {index} is out of range for an axis of size {size}")


@builder
def strided_slice(
    input: Operand,
    begin: Sizes,
    end: Sizes,
    strides: Sizes | None = None,
    *,
    axes: Ints | OutputSlot | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    shrink_axis_mask: int = 0,
    clamp_begin: bool = False,
    name: str | None = None,
) -> OutputSlot:
    """Slice as Python does: `begin[i]:end[i]:strides[i]` on axis `axes[i]`.

    The four lists are equally long, and each may be a slot with a vector of integers. Bit `i` of a mask is about entry
    `i` of the lists.

    Args:
        input: The tensor to slice.
        begin, end: The bounds, as integers or dimension names. A negative one counts from the end, and None leaves that
            side open.
        strides: The steps, which may be negative. By default, 1.
        axes: The axes to slice. By default, the first ones.
        begin_mask, end_mask: The entries to leave open, as None does.
        shrink_axis_mask: The entries where `begin` is a single index, whose axis is dropped.
        clamp_begin: Going backwards from before the first element still takes that element, as in ONNX.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((4, 5, 6)))
        >>> L.strided_slice(x, [1, None], [None, None], [1, -2], axes=[0, 2]).info.shape  # x[1:, :, ::-2]
        (3, 5, 3)
        >>> L.strided_slice(x, [-1], [None], axes=[1], shrink_axis_mask=1).info.shape  # x[:, -1]
        (4, 6)
    """
    begin, begin_mask = _masked(begin, begin_mask)
    end, end_mask = _masked(end, end_mask)
    given: dict[str, Any] = {"begin": begin, "end": end, "strides": strides, "axes": axes}
    parts = {key: (None, None) if each is None else parameter_or_input(key, each) for key, each in given.items()}
    fields: dict[str, Any] = {key: parameter for key, (parameter, _) in parts.items()}
    descriptor = StridedSliceDescriptor(
        **fields, begin_mask=begin_mask, end_mask=end_mask, shrink_axis_mask=shrink_axis_mask, clamp_begin=clamp_begin
    )
    return apply(descriptor, data_operand(input), *(slot for _, slot in parts.values()), name=name)


def _masked(bounds: Sizes, mask: int) -> tuple[Sizes, int]:
    """Turn each None among the bounds into a bit of the mask."""
    if not isinstance(bounds, list | tuple):
        return bounds, mask
    require(isinstance(mask, int | np.integer), f"a mask must be an integer, not {mask!r:.80}")
    is_open = sum(1 << i for i, bound in enumerate(bounds) if bound is None)
    return [0 if bound is None else bound for bound in bounds], mask | is_open


@layer_type("Reverse")
class ReverseDescriptor(BaseDescriptor):
    """Reverses the order along `axes`, a parameter or an input. It is Arm NN's ReverseV2."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES
    parameter_inputs = ("axes",)

    axes: tuple[int, ...] | None = None

    def infer(self, input: TensorInfo, axes: TensorInfo | None = None) -> TensorInfo:
        require_per_tensor("input", input)
        axes_of((axis for axis in given_once("axes", self.axes, axes) if isinstance(axis, int)), input.rank)
        return input

    def propagate(self, input: Array, axes: Array | None) -> Array:
        return np.flip(input, self.axes if axes is None else tuple(axes))

    def commute(self, permutation: Permutation, input: TensorInfo, axes: TensorInfo | None) -> Counterpart | None:
        given = given_once("axes", self.axes, axes)
        if len(known := [axis for axis in given if isinstance(axis, int)]) < len(given):
            return None
        return Counterpart(self.with_changes(axes=moved_axes(known, permutation)), dropped=[1])


@builder
def reverse(input: Operand, axes: Ints | OutputSlot, *, name: str | None = None) -> OutputSlot:
    """Reverse the order of the elements along some axes, like `np.flip`.

    Args:
        input: The tensor to reverse.
        axes: One axis or several, or a slot with a vector of them.
    """
    if isinstance(axes, OutputSlot):
        return apply(ReverseDescriptor(), data_operand(input), axes, name=name)
    return apply(ReverseDescriptor(axes=as_ints("axes", axes)), input, name=name)


@layer_type("ReverseSequence")
class ReverseSequenceDescriptor(BaseDescriptor):
    """Reverses the first `sequence_lengths[b]` steps along `sequence_axis` of each item `b` along `batch_axis`."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES

    sequence_axis: int = 1
    batch_axis: int = 0

    def infer(self, input: TensorInfo, sequence_lengths: TensorInfo) -> TensorInfo:
        require_per_tensor("input", input)
        require_indices("sequence_lengths", sequence_lengths)
        axes_of((self.sequence_axis, self.batch_axis), input.rank)
        require_shape(
            "sequence_lengths", sequence_lengths, (input.shape[self.batch_axis],), "one for each item of the batch"
        )
        return input


@builder
def reverse_sequence(
    input: Operand, sequence_lengths: Operand, *, sequence_axis: int = 1, batch_axis: int = 0, name: str | None = None
) -> OutputSlot:
    """Reverse sequences of different lengths, leaving their padding in place.

    Args:
        input: A batch of sequences.
        sequence_lengths: Integers [batch]: how many steps to reverse at the start of each.
        sequence_axis: The axis of the steps.
        batch_axis: The axis of the sequences.
    """
    descriptor = ReverseSequenceDescriptor(sequence_axis=sequence_axis, batch_axis=batch_axis)
    return apply(descriptor, data_operand(input), index_operand(sequence_lengths), name=name)


@layer_type("Trilu")
class TriluDescriptor(BaseDescriptor):
    """Keeps the upper or lower triangle of the last two axes, and makes the rest zero.

    The triangle includes the `diagonal`: 0 is the main one, and a positive one lies above it.
    """

    family = Family.MOVEMENT
    upper: bool = True

    def infer(self, input: TensorInfo, diagonal: TensorInfo) -> TensorInfo:
        require_per_tensor("input", input)
        require(input.rank >= 2, f"'input' is {input}, but must be a matrix or a batch of them")
        integer_of("diagonal", diagonal)
        return input


@builder
def trilu(input: Operand, diagonal: Operand = 0, *, upper: bool = True, name: str | None = None) -> OutputSlot:
    """Keep a triangle of each matrix and make the rest zero, like `np.triu` or `np.tril`.

    Args:
        input: [..., rows, columns].
        diagonal: The last diagonal that is kept: 0 is the main one, and a positive one lies above it.
        upper: Keep what lies above that diagonal, or with False what lies below.
    """
    return apply(TriluDescriptor(upper=upper), data_operand(input), index_operand(diagonal), name=name)
