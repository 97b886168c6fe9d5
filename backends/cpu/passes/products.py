"""Prepares matrix products for fusion: 16-bit weights are read as they are, and computed ones are not packed."""

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import type_refusal
from netwright.backends.cpu.passes.convolution import FusedDescriptor
from netwright.backends.cpu.passes.halves import before_widening
from netwright.core import ConstTensor, DataType, Layer, Patch, Proposal, rule


@rule(L.FullyConnectedDescriptor, L.BatchMatMulDescriptor)
def read_half_weights(layer: Layer) -> Proposal:
    """A product with a Cast of a 16-bit constant matrix takes that matrix, since its kernel widens what it reads."""
    stored, descriptor = before_widening(layer.source(1)), layer.descriptor
    if stored is None or (values := stored.constant) is None or values.ndim != 2:
        return "its weights are not a Cast of a constant matrix of 16-bit floats"
    patch = Patch(layer)
    input, _, *bias = patch.tap_inputs(layer)
    weights = patch.tap(stored)
    if isinstance(descriptor, L.BatchMatMulDescriptor):
        if descriptor.transpose_left:
            return "its rows are not contiguous"
        if not descriptor.transpose_right:
            weights = patch.network.add_constant(ConstTensor(np.transpose(values)))
        descriptor = L.FullyConnectedDescriptor()
    return patch.replace(layer.output, L.apply(FusedDescriptor(head=descriptor), input, weights, *bias))


@rule(L.FullyConnectedDescriptor)
def multiply_by_computed_weights(layer: Layer) -> Proposal:
    """A FullyConnected whose weights are not constant becomes a BatchMatMul, which packs them a panel at a time."""
    if layer.source("weights").const_tensor is not None or type_refusal(layer.sources):
        return "its weights are constant, or are not floats"
    patch = Patch(layer)
    input, weights, *bias = map(patch.tap, layer.connected_sources)
    return patch.replace(layer.output, sum(bias, L.batch_matmul(input, weights, transpose_right=True)))


@rule(L.GatherDescriptor)
def gather_before_widening(layer: Layer) -> Proposal:
    """Rows are picked from a 16-bit constant table, and only they are widened."""
    table = before_widening(layer.source(0))
    if table is None or table.const_tensor is None:
        return "its table is not a Cast of a constant of 16-bit floats"
    patch = Patch(layer)
    rows = L.apply(layer.descriptor, patch.tap(table), patch.tap(layer.source(1)))
    return patch.replace(layer.output, L.cast(rows, DataType.FLOAT32))
