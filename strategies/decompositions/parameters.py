"""Replaces parameters that hold named sizes with numbers, or with tensors that the network computes."""

import math
from collections.abc import Sequence
from typing import Any

from netwright import layers as L
from netwright.core import BaseDescriptor, OutputSlot, SymbolicDim
from netwright.layers.sizes import are_fixed, reshaped, size_vector, sizes_of
from netwright.strategies.decompositions.helpers import sliced
from netwright.strategies.decompositions.registry import Priority, Results, decomposes


@decomposes(BaseDescriptor, priority=Priority.PARAMETERS)
def names_as_tensors(descriptor: BaseDescriptor, *given: Any) -> Results | None:
    """Move each parameter that holds a named size to the input that stands for it."""
    if isinstance(descriptor, L.ReshapeDescriptor):
        return None  # `reshape_to_plain_sizes` often needs no tensor
    inputs, changes = list(given), dict[str, Any]()
    for name in descriptor.parameter_inputs:
        values = getattr(descriptor, name)
        sizes = [size for pair in values or () for size in pair] if name == "pads" else values
        if isinstance(sizes, Sequence) and any(isinstance(size, SymbolicDim) for size in sizes):
            vector, place = size_vector(given[0].network, sizes), descriptor.input_slots.names.index(name)
            inputs[place] = L.reshape(vector, (len(values), 2)) if name == "pads" else vector
            changes |= {name: None, "parts": len(values)} if name == "sizes" else {name: None}
    return L.apply_many(descriptor.with_changes(**changes), *inputs) if changes else None


@decomposes(L.ReshapeDescriptor, priority=Priority.PARAMETERS)
def reshape_to_plain_sizes(
    descriptor: L.ReshapeDescriptor, input: OutputSlot, shape: OutputSlot | None
) -> Results | None:
    """Rid a Reshape of names and copied zeros, and of a computed shape where numbers and -1 suffice."""
    if shape is None and not descriptor.copy_zeros and are_fixed(descriptor.shape or ()):
        return None
    target = descriptor.infer(input.info, None if shape is None else shape.info).shape
    if sum(not isinstance(size, int) for size in target) <= (0 not in target):
        return reshaped(input, target)
    if shape is None:
        wanted = enumerate(descriptor.shape or ())
        return reshaped(input, [sizes_of(input)[axis] if descriptor.copy_zeros and n == 0 else n for axis, n in wanted])
    if not descriptor.copy_zeros:
        return None
    own = size_vector(input.network, [*sizes_of(input), *[0] * len(target)][: len(target)])
    wide = L.cast(shape, "int64") if shape.info.data_type is not own.info.data_type else shape
    return L.reshape(input, L.where(L.equal(wide, 0), own, wide))


@decomposes(L.FlattenDescriptor, priority=Priority.PARAMETERS)
def flatten_as_reshape(descriptor: L.FlattenDescriptor, input: OutputSlot) -> Results:
    """Write a Flatten as a Reshape."""
    sizes = sizes_of(input)
    return reshaped(input, [math.prod(sizes[: descriptor.axis]), math.prod(sizes[descriptor.axis :])])


@decomposes(L.SqueezeDescriptor, priority=Priority.PARAMETERS)
def squeeze_as_reshape(descriptor: L.SqueezeDescriptor, input: OutputSlot) -> Results:
    """Write a Squeeze as a Reshape."""
    gone = {axis % input.info.rank for axis in descriptor.axes}
    return reshaped(input, [size for axis, size in enumerate(sizes_of(input)) if axis not in gone])


@decomposes(L.ExpandDimsDescriptor, priority=Priority.PARAMETERS)
def expand_dims_as_reshape(descriptor: L.ExpandDimsDescriptor, input: OutputSlot) -> Results:
    """Write an ExpandDims as a Reshape."""
    sizes = sizes_of(input)
    rank = len(sizes) + len(descriptor.axes)
    for axis in sorted(axis % rank for axis in descriptor.axes):
        sizes.insert(axis, 1)
    return reshaped(input, sizes)


@decomposes(L.ShapeDescriptor, priority=Priority.PARAMETERS)
def part_of_the_whole_shape(descriptor: L.ShapeDescriptor, input: OutputSlot) -> Results | None:
    """Slice a range of axes out of the whole shape."""
    whole = descriptor.with_changes(start=0, end=None)
    return None if whole == descriptor else sliced(L.apply(whole, input), 0, descriptor.start, descriptor.end)


@decomposes(L.SizeDescriptor, priority=Priority.PARAMETERS)
def size_from_the_shape(descriptor: L.SizeDescriptor, input: OutputSlot) -> Results:
    """Count the elements as the product of the shape."""
    return L.reduce_product(L.shape_of(input, descriptor.data_type))
