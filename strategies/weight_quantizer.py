"""Stores a network's weights as integers of 8 or 4 bits, and leaves its activations in float."""

import hashlib
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import Array, BaseDescriptor, ConstTensor, DataType, INetwork, InputSlot, Layer, OutputSlot, require
from netwright.core.errors import not_found
from netwright.strategies.rules.precision import names_in, names_of
from netwright.strategies.rules.quantized_weights import FEWEST_WEIGHTS, row_axis
from netwright.strategies.toolkit.transformer import Transformer
from netwright.strategies.toolkit.visitor import visit

_FLOATS = DataType.FLOAT32, DataType.FLOAT16, DataType.BFLOAT16
_SHORTEST_CHANNEL = 16  # with fewer weights, its scale takes much of what is saved
_CHUNK = 1 << 16  # weights at a time, so that the temporaries stay in the cache
_PEAK_STEPS = -8, -7, -7.33, -7.67, -8.33, -8.67, -9  # where a block's largest weight may fall; int4 ends at -8
_HALF_RANGE = 2.0**-17, 65504.0  # in which float16 holds a scale to under 1%


class _Axes(NamedTuple):
    """The axes of some weights that run over the output channels, and over the input channels."""

    output: int
    input: int | None


class WeightQuantizer(Transformer):
    """The `Transformer` behind `quantize_weights`, which has the same arguments. It makes packed weights of constants.

    Example:
        >>> network = nw.trace(lambda x: L.fully_connected(x, np.eye(64)), x=nw.TensorInfo((1, 64)))
        >>> small = network.execute_strategy(nw.WeightQuantizer(bits=4))
        >>> [layer.type_name for layer in small.layers if layer.computes]
        ['DequantizePacked', 'FullyConnected']
    """

    def __init__(self, bits: int = 8, *, block_size: int | None = None, keep_float: Iterable[str] | str = ()) -> None:
        require(isinstance(bits, int | np.integer) and bits in (4, 8), f"`bits` must be 8 or 4, not {bits!r:.80}")
        require(
            block_size is None or (isinstance(block_size, int | np.integer) and block_size > 0 and block_size % 8 == 0),
            f"`block_size` must be a positive multiple of 8, such as 32, not {block_size!r:.80}",
        )
        require(isinstance(keep_float, Iterable), f"`keep_float` must hold names of layers, not {keep_float!r:.80}")
        self._bits, self._block_size = int(bits), int(block_size) if block_size else {8: None, 4: 32}[bits]
        self._keep = {keep_float} if isinstance(keep_float, str) else set(keep_float)
        self._packed: dict[Hashable, tuple[BaseDescriptor, list[ConstTensor]]] = {}
        self.tolerance = 2.0 ** (3 - self._bits)

    def traverse_network(self, network: INetwork, nested: bool, reverse: bool) -> Any:
        signatures = (network, *network.other_signatures.values()) if self._keep else ()
        known = dict.fromkeys(name for each in signatures for name in names_in(each))
        if unknown := sorted(self._keep - known.keys(), key=str):
            raise not_found("layer to keep in float named", unknown[0], known)
        try:
            return super().traverse_network(network, nested, reverse)
        finally:
            self._packed.clear()

    @visit(L.ConstantDescriptor)
    def constant(self, layer: Layer) -> Any:
        """Pack a constant that is large enough, if all its readers take it as weights."""
        values = layer.output.constant
        if values is None or layer.output.info.data_type not in _FLOATS or values.size < FEWEST_WEIGHTS:
            return self.default(layer)
        uses = list(self._uses(layer.output))
        if not uses or None in uses or not self._keep.isdisjoint(names_of(layer)):
            return self.default(layer)
        axes = next(filter(None, uses))
        if values.size < _SHORTEST_CHANNEL * values.shape[axes.output]:
            return self.default(layer)
        if values.ndim == 2 and axes.output == 1:  # kernels and formats want a row for each channel
            return L.transpose(self._shared_weights(layer, values.T, _Axes(0, 1)), (1, 0))
        return self._shared_weights(layer, values, axes)

    def _uses(self, tensor: OutputSlot) -> Iterator[_Axes | None]:
        """The axes by which each reader takes `tensor` as its weights, or None for one that needs the floats."""
        for reader in tensor.consumers:
            layer, descriptor, rank = reader.layer, reader.layer.descriptor, tensor.info.rank
            if not self._keep.isdisjoint(names_of(layer)):
                yield None
            elif (axis := row_axis(reader)) is not None:
                yield _Axes(axis, 1 - axis)
            elif (weighted := descriptor.weighted_sum) and reader.name == weighted.weights:
                inputs = weighted.input_axis
                yield _Axes(weighted.output_axis % rank, None if inputs is None else inputs % rank)
            elif isinstance(descriptor, L.TransposeDescriptor):
                order = descriptor.permutation
                for use in self._uses(layer.output):
                    yield use and _Axes(order[use.output], None if use.input is None else order[use.input])
            elif isinstance(descriptor, L.CastDescriptor) and layer.output.info.data_type in _FLOATS:
                yield from self._uses(layer.output)
            elif isinstance(descriptor, L.IfDescriptor | L.LoopDescriptor):
                yield from (use for inner in _inside(reader) for use in self._uses(inner))
            else:
                yield None

    def _shared_weights(self, layer: Layer, values: Array, axes: _Axes) -> OutputSlot:
        """Add packed weights. Equal ones, such as tied weights or those of two bodies, share their bytes."""
        key = (values.shape, values.dtype, axes, _checked_digest(layer, values))
        if key in self._packed:
            descriptor, tensors = self._packed[key]
            return L.apply(descriptor, *map(self.new_network.add_constant, tensors))
        weights = self._new_weights(values, axes)
        tensors = [source.const_tensor for source in weights.layer.connected_sources if source.const_tensor]
        self._packed[key] = weights.layer.descriptor, tensors
        return weights

    def _new_weights(self, values: Array, axes: _Axes) -> OutputSlot:
        size, axis, bits = self._block_size, axes.input, self._bits
        if size and axis is not None and (values.ndim == 2 or values.shape[axis] >= size):
            rows, size = np.moveaxis(values, axis, -1), min(size, values.shape[axis])
            integers, scales = _in_blocks(rows.reshape(-1, rows.shape[-1]), size, bits)
            integers, scales = (np.moveaxis(x.reshape(*rows.shape[:-1], -1), -1, axis) for x in (integers, scales))
            block_shape = [size if each == axis else 1 for each in range(values.ndim)]
        else:  # by channel, for which 4 bits are too few
            rows, bits = np.moveaxis(values, axes.output, 0), 8
            integers, scales = _in_blocks(rows.reshape(len(rows), -1), math.prod(rows.shape[1:]), bits)
            integers = np.moveaxis(integers.reshape(rows.shape), 0, axes.output)
            block_shape = [1 if each == axes.output else length for each, length in enumerate(values.shape)]
            scales = scales.reshape([-1 if each == axes.output else 1 for each in range(values.ndim)])
        data_type = DataType.of(values.dtype)
        return L.packed_weights(
            self.new_network, integers, scales, bits=bits, block_shape=block_shape, data_type=data_type
        )


def _inside(argument: InputSlot) -> Iterator[OutputSlot]:
    """The tensors that stand for an argument of an If or a Loop in its bodies, whose inputs are the last arguments."""
    place = argument.index - len(argument.layer.inputs)
    return (body.inputs[place].output for body in argument.layer.bodies.values())


def _row_chunks(values: Array) -> Iterator[slice]:
    count = -(-_CHUNK * len(values) // values.size)
    return (slice(first, first + count) for first in range(0, len(values), count))


def _checked_digest(layer: Layer, values: Array) -> bytes:
    """Hash a constant's values, and refuse any that is not finite."""
    digest = hashlib.sha256()
    for rows in _row_chunks(values):
        part = np.ascontiguousarray(values[rows], np.float32)
        require(
            np.isfinite(part).all(),
            f"the weights {layer.name!r} have NaN or infinite values, which no integer stands for; mend them, or "
            f"pass keep_float=[{layer.name!r}]",
        )
        digest.update(part.data)
    return digest.digest()


def _in_blocks(matrix: Array, size: int, bits: int) -> tuple[Array, Array]:
    """Quantize each row in blocks of `size`, and return the integers and the scales [rows, blocks]."""
    (height, depth), count = matrix.shape, -(-matrix.shape[1] // size)

    def blocks(rows: slice) -> Array:
        return np.pad(matrix[rows].astype(np.float32), [(0, 0), (0, count * size - depth)]).reshape(-1, size)

    choose = _least_error_scales if bits == 4 else _full_range_scales
    scales = np.concatenate([choose(blocks(rows)) for rows in _row_chunks(matrix)]).reshape(height, count)
    largest, (low, high) = np.abs(scales).max(1), _HALF_RANGE
    if bits == 4 and np.all((largest == 0) | ((largest >= low) & (largest <= high))):
        scales = scales.astype(np.float16)  # half the size, and what TFLite's blocks have
    scales[np.abs(scales) < np.finfo(np.float32).tiny] = (
        1  # the block is all but zero, and runtimes refuse a scale of 0
    )
    integers, limit = np.empty(matrix.shape, np.int8), 2 ** (bits - 1)
    for rows in _row_chunks(matrix):
        steps = np.rint(blocks(rows) / scales[rows].reshape(-1, 1).astype(np.float32)).clip(-limit, limit - 1)
        integers[rows] = steps.reshape(-1, count * size)[:, :depth]
    return integers, scales


def _full_range_scales(blocks: Array) -> Array:
    """The int8 scale of each row that clips nothing. At 8 bits, a search gains next to nothing."""
    scales: Array = np.abs(blocks).max(1) / np.float32(127)
    return scales


def _least_error_scales(blocks: Array) -> Array:
    """The int4 scale of each row with the least squared error, of several that are tried.

    Its sign puts the largest weight on the negative side, which has one more step.
    """
    columns = np.ascontiguousarray(blocks.T)  # NumPy reduces long rows far faster than short ones
    lowest, highest = columns.min(0), columns.max(0)
    peaks = np.where(highest > -lowest, highest, lowest)
    columns = columns / np.where(peaks == 0, np.float32(1), peaks)
    steps, best, most_explained = np.empty_like(columns), np.zeros_like(peaks), np.zeros_like(peaks)
    for peak_step in _PEAK_STEPS:
        np.rint(np.multiply(columns, np.float32(peak_step), out=steps), out=steps).clip(-8, 7, out=steps)
        overlap = np.einsum("ij,ij->j", steps, columns)
        fitted = overlap / np.maximum(np.einsum("ij,ij->j", steps, steps), 1)  # by least squares, for these steps
        best = np.where(fitted * overlap > most_explained, fitted, best)
        most_explained = np.maximum(most_explained, fitted * overlap)
    scales: Array = best * peaks
    return scales
