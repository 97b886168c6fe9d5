"""Declares the layers that repeat and stack tensors."""

from collections.abc import Sequence

import numpy as np

from netwright.core import (
    Array,
    BaseDescriptor,
    Counterpart,
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.types.layout import Permutation, permuted
from netwright.layers.builders import apply, as_ints, builder
from netwright.layers.checks import axis_of, broadcast_shapes, require_per_tensor, require_same_type, require_shape
from netwright.layers.operands import Sizes, data_operand, given_once, parameter_or_input
from netwright.layers.requantization import RequantizingDescriptor
from netwright.layers.tensor.concat import concat, split
from netwright.layers.tensor.reshape import expand_dims, squeeze

__all__ = ["BroadcastToDescriptor", "StackDescriptor", "TileDescriptor", "broadcast_to", "stack", "tile", "unstack"]


@layer_type("Tile")
class TileDescriptor(BaseDescriptor):
    """Repeats the whole input `multiples[i]` times along each axis `i`. The list is a parameter or an input."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES
    parameter_inputs = ("multiples",)

    multiples: tuple[Dim, ...] | None = None

    def infer(self, input: TensorInfo, multiples: TensorInfo | None = None) -> TensorInfo:
        require_per_tensor("input", input)
        counts = given_once("multiples", self.multiples, multiples)
        if len(counts) != input.rank or any(map(dims.is_negative, counts)):
            raise InvalidArgumentError(f"{input} needs {input.rank} multiples, none negative, not {list(counts)}")
        return input.with_shape(size * count for size, count in zip(input.shape, counts, strict=True))

    def propagate(self, input: Array, multiples: Array | None) -> Array:
        return np.tile(input, np.array(self.multiples if multiples is None else multiples, np.int64))

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart:
        if self.multiples is None:
            return Counterpart(self, lists=[1])
        return Counterpart(self.with_changes(multiples=permuted(self.multiples, permutation)))


@builder
def tile(input: Operand, multiples: Sizes, *, name: str | None = None) -> OutputSlot:
    """Repeat a whole tensor along each axis, like `np.tile`.

    Args:
        input: The tensor to repeat.
        multiples: A count for every axis, as a list or a slot.
    """
    fixed, computed = parameter_or_input("multiples", multiples)
    return apply(TileDescriptor(multiples=fixed), data_operand(input), computed, name=name)


@layer_type("BroadcastTo")
class BroadcastToDescriptor(BaseDescriptor):
    """Broadcasts the input against `shape`, a parameter or an input. Where that has a 1, the input's size stays."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES
    parameter_inputs = ("shape",)

    shape: tuple[Dim, ...] | None = None

    def infer(self, input: TensorInfo, shape: TensorInfo | None = None) -> TensorInfo:
        require_per_tensor("input", input)
        return input.with_shape(broadcast_shapes(input.shape, given_once("shape", self.shape, shape)))

    def propagate(self, input: Array, shape: Array | None) -> Array:
        sizes = np.array(self.shape if shape is None else shape, np.int64)
        return np.broadcast_to(input, np.broadcast_shapes(input.shape, tuple(sizes)))


@builder
def broadcast_to(input: Operand, shape: Sizes, *, name: str | None = None) -> OutputSlot:
    """Repeat axes of size 1, and add leading ones, to fit a shape.

    Args:
        input: The tensor to repeat.
        shape: Integers and dimension names, or a slot with a vector. Where it has a 1, the input's size stays.
    """
    fixed, computed = parameter_or_input("shape", shape)
    return apply(BroadcastToDescriptor(shape=fixed), data_operand(input), computed, name=name)


@layer_type("Stack")
class StackDescriptor(RequantizingDescriptor):
    """Joins inputs of one shape along a new `axis`."""

    family = Family.MOVEMENT
    traits = Trait.JOINS | Trait.QUANTIZABLE
    axis: int = 0

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        require(inputs, "there is nothing to stack; give it at least one input")
        require_same_type(*inputs)
        shape, axis = inputs[0].shape, axis_of(self.axis, inputs[0].rank + 1)
        for info in inputs:
            require_per_tensor("inputs", info)
            require_shape("inputs", info, shape, "that of the others")
            shape = tuple(map(dims.most_specific, shape, info.shape))
        is_uniform = len({info.quantization for info in inputs}) == 1
        return self.result((*shape[:axis], len(inputs), *shape[axis:]), inputs[0], keeps_range=is_uniform)

    def propagate(self, *inputs: Array) -> Array:
        return np.stack(inputs, self.axis)

    def expand(self, *inputs: OutputSlot) -> OutputSlot:
        return concat([expand_dims(input, self.axis) for input in inputs], self.axis, requantize=self.requantize)


@builder
def stack(
    inputs: Sequence[Operand], axis: int = 0, *, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    """Join tensors along a new axis, like `np.stack`.

    Args:
        inputs: A list of tensors of one type and shape. If their quantizations differ, give `requantize`.
        axis: The position of the new axis in the output.
    """
    require(isinstance(inputs, list | tuple), "give the inputs as a list: stack([a, b], axis=1)")
    return apply(StackDescriptor(axis=axis, requantize=requantize), *inputs, name=name)


@builder
def unstack(
    input: OutputSlot, axis: int = 0, *, count: int | None = None, name: str | None = None
) -> tuple[OutputSlot, ...]:
    """Return the slices along an axis as a tuple, each without that axis.

    Args:
        input: The slot to take apart.
        axis: The axis to drop.
        count: Its size, which is needed only if that is not fixed.
    """
    require(isinstance(input, OutputSlot), f"the input must be an output slot, not {input!r:.80}")
    size = input.info.shape[axis_of(as_ints("axis", [axis])[0], input.info.rank)] if count is None else count
    if not isinstance(size, int):
        raise InvalidArgumentError(f"axis {axis} of {input.info} needs a fixed size, not {size!r:.80}; pass `count`")
    return tuple(squeeze(part, axis) for part in split(input, [1] * size, axis, name=name))
