"""Fuses a clamp into the 8-bit layer before it, and wraps such layers so that the float passes leave them alone."""

import functools

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.passes.convolution import CONVOLUTIONS
from netwright.backends.reference.base import RefWorkloadFactory
from netwright.core import (
    Array,
    BaseDescriptor,
    DataType,
    Layer,
    Patch,
    Proposal,
    TensorHandle,
    TensorInfo,
    layer_type,
    rule,
)
from netwright.core.runtime.queue_descriptor import create_queue_descriptor

BYTES = DataType.INT8, DataType.UINT8


@layer_type()
class ClampedDescriptor(BaseDescriptor):
    """The 8-bit layer `head`, whose stored results are clamped to `bounds`."""

    head: BaseDescriptor
    bounds: tuple[int, int] | None = None


@layer_type()
class ClampedSumDescriptor(ClampedDescriptor):
    """A clamped convolution or FullyConnected."""

    def infer(self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        return self.head.output_infos([input, weights, bias])[0]


@layer_type()
class ClampedBinaryDescriptor(ClampedDescriptor):
    """A clamped ElementwiseBinary."""

    def infer(self, left: TensorInfo, right: TensorInfo) -> TensorInfo:
        return self.head.output_infos([left, right])[0]


def _every_byte(data_type: DataType) -> Array:
    return np.arange(256, dtype=np.uint8).view(data_type.numpy)


def byte_table(function: BaseDescriptor, input: TensorInfo) -> Array:
    """Tabulate what CpuRef's `function` makes of each byte, in the order of their bit patterns."""
    return _tabulated(function, input.with_shape((256,)))


@functools.lru_cache(256)
def _tabulated(function: BaseDescriptor, input: TensorInfo) -> Array:
    (output,) = function.output_infos([input])
    table = np.empty(256, output.data_type.numpy)
    handles = [TensorHandle(input, _every_byte(input.data_type))], [TensorHandle(output, table)]
    RefWorkloadFactory().create_workload(create_queue_descriptor(function, *handles)).execute()
    return table


def stored_bounds(function: BaseDescriptor, input: TensorInfo) -> tuple[int, int] | None:
    """The lowest and the highest byte that `function` gives, or None if it does more than clamp the stored bytes."""
    table, every = byte_table(function, input), _every_byte(input.data_type)
    low, high = int(table.min()), int(table.max())
    return (low, high) if table.dtype == every.dtype and np.array_equal(table, every.clip(low, high)) else None


def _clamped(layer: Layer, last: Layer, bounds: tuple[int, int] | None) -> Patch:
    patch = Patch(*dict.fromkeys((layer, last)))
    kind = ClampedSumDescriptor if layer.descriptor.weighted_sum else ClampedBinaryDescriptor
    return patch.replace(last.output, L.apply(kind(head=layer.descriptor, bounds=bounds), *patch.tap_inputs(layer)))


@rule(*CONVOLUTIONS, L.ElementwiseBinaryDescriptor)
def fuse_clamp(layer: Layer) -> Proposal:
    """Merge an 8-bit layer with the activation after it, if that only clamps the stored bytes."""
    info = layer.output.info
    if info.data_type not in BYTES or not layer.output.sole_consumer:
        return "it does not give bytes to a single reader"
    (reader,) = (each.layer for each in layer.output.consumers)
    function = reader.descriptor
    is_clamp = isinstance(function, L.ActivationDescriptor) and function.bounds and reader.output.info == info
    bounds = stored_bounds(function, info) if is_clamp else None
    return _clamped(layer, reader, bounds) if bounds else "no clamp of the stored bytes follows it"


@rule(*CONVOLUTIONS, L.ElementwiseBinaryDescriptor)
def keep_unclamped(layer: Layer) -> Proposal:
    """Wrap an 8-bit layer that has no clamp to take."""
    return _clamped(layer, layer, None) if layer.output.info.data_type in BYTES else "it does not give bytes"
