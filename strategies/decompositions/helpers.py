"""Provides the small steps that decompositions share. Those that move a constant's elements give a constant."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import ConstTensor, DataType, OutputSlot
from netwright.core.types.layout import is_identity, permuted_quantization
from netwright.layers.tensor.shorthands import typed_like, widened
from netwright.strategies.decompositions.registry import Builder


def is_quantized(*tensors: OutputSlot | None) -> bool:
    """Tell whether any of the tensors is quantized."""
    return any(each is not None and each.info.quantization for each in tensors)


def in_floats(rewrite: Callable[..., OutputSlot | None]) -> Builder:
    """Decorate a decomposition that takes only floats. It gets 16-bit ones as float32, so it rounds only once."""

    @functools.wraps(rewrite)
    def guarded(descriptor: Any, first: OutputSlot, *others: OutputSlot | None) -> OutputSlot | None:
        if not all(each.info.data_type.is_float for each in (first, *others) if each is not None):
            return None
        result = rewrite(descriptor, *(None if each is None else folded(widened(each)) for each in (first, *others)))
        return typed_like(result, first) if result is not None and result.info.data_type.is_float else result

    return guarded


def folded(tensor: OutputSlot) -> OutputSlot:
    """Replace a tensor with a constant, if it follows from constants."""
    value = None if tensor.const_tensor else constant_value(tensor)
    return tensor if value is None else tensor.network.add_constant(value)


def as_type(tensor: OutputSlot, data_type: DataType) -> OutputSlot:
    """Cast a tensor, unless it has that type already."""
    return tensor if tensor.info.data_type is data_type else folded(L.cast(tensor, data_type))


def constant_like(tensor: OutputSlot, values: Any) -> OutputSlot:
    """Add a constant of the tensor's data type to its network."""
    return tensor.network.add_constant(np.asarray(values).astype(tensor.info.data_type.numpy))


def transposed(tensor: OutputSlot, permutation: Iterable[int]) -> OutputSlot:
    """Transpose a tensor, unless the permutation changes nothing."""
    order, quantization = tuple(permutation), tensor.info.quantization
    if is_identity(order):
        return tensor
    if tensor.constant is None:
        return L.transpose(tensor, order)
    view = ConstTensor(tensor.constant.transpose(order), quantization and permuted_quantization(quantization, order))
    return tensor.network.add_constant(view)


def swapped(tensor: OutputSlot, first: int = -2, second: int = -1) -> OutputSlot:
    """Exchange two axes, by default the last two."""
    order = list(range(tensor.info.rank))
    order[first], order[second] = order[second], order[first]
    return transposed(tensor, order)


def expanded(tensor: OutputSlot, positions: Iterable[int]) -> OutputSlot:
    """Insert axes of size 1 at these positions of the result, none of which is negative."""
    axes, quantization = tuple(positions), tensor.info.quantization
    if not axes:
        return tensor
    if tensor.constant is None:
        return L.expand_dims(tensor, axes)
    if quantization and quantization.axis is not None:
        kept = [axis for axis in range(tensor.info.rank + len(axes)) if axis not in axes]
        quantization = attrs.evolve(quantization, axis=kept[quantization.axis])
    return tensor.network.add_constant(ConstTensor(np.expand_dims(tensor.constant, axes), quantization))


def squeezed(tensor: OutputSlot, axes: Sequence[int]) -> OutputSlot:
    """Drop these axes of size 1, if there are any."""
    return L.squeeze(tensor, axes) if axes else tensor


def with_rank(tensor: OutputSlot, rank: int) -> OutputSlot:
    """Put axes of size 1 in front until the tensor has this rank."""
    return expanded(tensor, range(rank - tensor.info.rank))


def along(vector: OutputSlot, axis: int, rank: int) -> OutputSlot:
    """Make a vector or a scalar ready to broadcast along `axis` of a tensor of this rank."""
    return expanded(vector, range(1, rank - axis % rank)) if vector.info.rank else vector


def sliced(tensor: OutputSlot, axis: int, start: Any = None, stop: Any = None, step: int = 1) -> OutputSlot:
    """Take `start:stop:step` along one axis."""
    return L.strided_slice(tensor, [start], [stop], [step], axes=[axis])


def padded(tensor: OutputSlot, pairs: Iterable[tuple[Any, Any]], value: float = 0.0) -> OutputSlot:
    """Pad each axis by its pair of amounts, unless all are zero."""
    pads = list(pairs)
    return tensor if all(pair == (0, 0) for pair in pads) else L.pad(tensor, pads, value=value)


def scaled(tensor: OutputSlot, factor: float) -> OutputSlot:
    """Multiply by a number, unless it is 1."""
    return tensor if factor == 1 else tensor * factor


def clipped(tensor: OutputSlot, low: float, high: float) -> OutputSlot:
    """Clamp with Maximum and Minimum, leaving out an infinite bound."""
    tensor = tensor if low == -math.inf else L.maximum(tensor, low)
    return tensor if high == math.inf else L.minimum(tensor, high)


def picked(tensor: OutputSlot, axis: int, indices: Any) -> OutputSlot:
    """Gather constant indices along an axis, unless they take all of it in order."""
    indices = np.asarray(indices, np.int32)
    is_whole = indices.shape == (tensor.info.shape[axis],) and np.array_equal(indices, np.arange(indices.size))
    return tensor if is_whole else L.gather(tensor, indices, axis)
