"""Turns named sizes into tensors, which the network computes from the shape of an input that has them."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, Dim, INetwork, InvalidArgumentError, OutputSlot, dims, require
from netwright.core.graph.editor import editor_of
from netwright.core.rewriting.patch import PATCHES

Size = Any
"""A `Dim`, or an int64 vector of one element."""

_CALLS: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "*": lambda a, b: b if a == 1 else a * b,
    "//": operator.floordiv,
    "min": L.minimum,
    "max": L.maximum,
    "broadcast": lambda a, b: L.maximum(a, b) * L.minimum(L.minimum(a, b), 1),
}


def measured(tensor: OutputSlot, axis: int) -> OutputSlot:
    """Read the size of one axis in a run, as a vector of one element."""
    return L.gather(L.shape_of(tensor), [axis])


def sizes_of(tensor: OutputSlot) -> list[Size]:
    """Return a tensor's shape, in a form that allows arithmetic even if a size is unknown."""
    shape = tensor.info.shape
    if UNKNOWN not in shape:
        return list(shape)
    return [size if isinstance(size, int) else measured(tensor, axis) for axis, size in enumerate(shape)]


def size_vector(network: INetwork, sizes: Iterable[Size]) -> OutputSlot:
    """Build an int64 vector of these sizes in `network`."""
    parts = []
    for is_fixed, run in itertools.groupby(sizes, lambda size: isinstance(size, int)):
        if is_fixed:
            parts.append(network.add_constant(np.array(list(run), np.int64)))
        else:
            parts += [size if isinstance(size, OutputSlot) else _computed(network, size) for size in run]
    if not parts:
        return network.add_constant(np.zeros(0, np.int64))
    return L.concat(parts, 0) if len(parts) > 1 else parts[0]


def size_scalar(network: INetwork, size: Size) -> OutputSlot:
    """Build an int64 scalar of this size in `network`."""
    return reshaped(size_vector(network, [size]), [])


def are_fixed(sizes: Iterable[Size]) -> bool:
    """Tell whether all the sizes are plain numbers."""
    return all(isinstance(size, int) for size in sizes)


def positions_taken(shape: Sequence[int], index: Sequence[Any]) -> list[range]:
    """List what a NumPy index of slices and numbers takes from each axis."""
    taken = [range(size)[entry] for size, entry in zip(shape, index, strict=False)]
    return [each if isinstance(each, range) else range(each, each + 1) for each in taken]


def reshaped(tensor: OutputSlot, sizes: Sequence[Size]) -> OutputSlot:
    """Reshape to these sizes, by a layer whose parameters hold no names."""
    if are_fixed(sizes):
        return tensor if tuple(sizes) == tensor.info.shape else L.reshape(tensor, sizes)
    with_rest = [size if isinstance(size, int) else -1 for size in sizes]
    if with_rest.count(-1) == 1 and 0 not in with_rest:
        return L.reshape(tensor, with_rest)
    return L.reshape(tensor, size_vector(tensor.network, sizes))


def _computed(network: INetwork, size: Dim) -> Size:
    if isinstance(size, int):
        return size
    require(size is not UNKNOWN, "a size is unknown until the network runs")
    if (holder := _holder(network, size)) is not None:
        return measured(holder, holder.info.shape.index(size))
    if size.name:
        raise InvalidArgumentError(f"no input has an axis of size {size}")
    return _evaluated(network, dims.to_tree(size))


def _evaluated(network: INetwork, tree: Any) -> Size:
    if not isinstance(tree, list):
        return _computed(network, dims.from_tree(tree))
    operation, *operands = tree
    if operation == "//" and all(dims.is_nonnegative(dims.from_tree(each)) for each in operands):
        return L.divide(*(_evaluated(network, each) for each in operands))  # which more formats have
    return functools.reduce(_CALLS[operation], [_evaluated(network, each) for each in operands])


def _holder(network: INetwork, size: Dim) -> OutputSlot | None:
    """Find an input or a growing variable with an axis of this size. A patch may tap one of its target."""
    for layer in network.inputs:
        if size in layer.output.info.shape:
            return layer.output
    if size in (editor := editor_of(network)).state_dimensions:
        for layer in editor.others.values():
            if isinstance(layer.descriptor, L.ReadStateDescriptor) and layer.descriptor.dimension == size:
                return layer.output
    if (patch := PATCHES.get(network)) and (outer := _holder(patch.target, size)) is not None:
        return patch.tap(outer)
    return None
