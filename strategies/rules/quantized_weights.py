"""Keeps the quantized weights of float layers as integers, which folding would turn into four times as many bytes."""

from collections.abc import Iterator

import numpy as np

from netwright import layers as L
from netwright.core import DataType, InputSlot, Layer, OutputSlot, Patch, Proposal, rule

FEWEST_WEIGHTS = 1024
"""A smaller tensor is not worth packing."""


def row_axis(reader: InputSlot) -> int | None:
    """If a product or a lookup takes this input as a matrix of weights, the axis of its channels or entries."""
    layer, descriptor = reader.layer, reader.layer.descriptor
    if layer.source(reader.index).info.rank != 2:
        return None
    if isinstance(descriptor, L.GatherDescriptor):
        return 0 if reader.index == 0 and descriptor.axis in (0, -2) and not descriptor.batch_dims else None
    if isinstance(descriptor, L.BatchMatMulDescriptor):
        is_transposed = descriptor.transpose_right if reader.index else not descriptor.transpose_left
        return 0 if is_transposed else 1
    return 0 if isinstance(descriptor, L.FullyConnectedDescriptor) and reader.name == "weights" else None


@rule(L.DequantizeDescriptor)
def pack_quantized_weights(layer: Layer) -> Proposal:
    """A matrix of 8-bit weights that only float products and lookups read becomes packed weights."""
    integers, info = layer.source().constant, layer.source().info
    if integers is None or info.quantization is None or info.data_type not in (DataType.INT8, DataType.UINT8):
        return "it does not read a quantized constant of 8 bits"
    readers = list(_final_readers(layer.output))
    if integers.size < FEWEST_WEIGHTS or not readers or any(row_axis(each) is None for each in readers):
        return "it is small, or is not only the weights of products and lookups"
    if any(_may_become_quantized(each) for each in readers):
        return "a reader has quantized activations"
    scales, points = np.broadcast_arrays(*info.quantization.arrays(2))
    if integers.dtype == np.uint8 and np.all(points == 128):  # as ONNX files hold int8
        integers, points = (integers ^ np.uint8(128)).view(np.int8), np.zeros_like(points)
    patch, data_type = Patch(layer), layer.output.info.data_type
    weights = L.packed_weights(patch.network, integers, scales, points if points.any() else None, data_type=data_type)
    return patch.replace(layer.output, weights)


def _final_readers(tensor: OutputSlot) -> Iterator[InputSlot]:
    for reader in tensor.consumers:
        is_passed = isinstance(reader.layer.descriptor, L.TransposeDescriptor | L.CastDescriptor)
        yield from _final_readers(reader.layer.output) if is_passed else [reader]


def _may_become_quantized(weights: InputSlot) -> bool:
    """Whether the reader of some weights is part of a QDQ model, whose rules need to find their Dequantize."""
    layer = weights.layer
    others = (source.layer for slot in layer.inputs if slot is not weights and (source := slot.source) is not None)
    is_dequantized = any(isinstance(each.descriptor, L.DequantizeDescriptor) for each in others)
    return is_dequantized or any(isinstance(x.layer.descriptor, L.QuantizeDescriptor) for x in layer.output.consumers)
