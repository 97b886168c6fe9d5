"""Fuses what follows a layer on bytes into it.

A quantized layer takes a clamp, and is wrapped so that the float passes leave it alone. The int32 sums of plain bytes
take a Cast to float32, and then an epilogue.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.backends.common.epilogue import BaseFusedDescriptor, Broadcast, Epilogue, epilogue_rule
from netwright.backends.common.formulas import is_power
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
_MOST_LINKS = 8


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


def every_byte(data_type: DataType) -> Array:
    """The values of an 8-bit type, in the order of their bit patterns."""
    return np.arange(256, dtype=np.uint8).view(data_type.numpy)


def on_reference(function: BaseDescriptor, *operands: tuple[TensorInfo, Array]) -> Array:
    """Compute a layer on CpuRef. Each operand is a type, whose shape does not matter, and the stored values."""
    inputs = [TensorHandle(info.with_shape(values.shape), values) for info, values in operands]
    (info,) = function.output_infos([each.info for each in inputs])
    result = np.empty(info.static_shape, info.data_type.numpy)
    RefWorkloadFactory().create_workload(
        create_queue_descriptor(function, inputs, [TensorHandle(info, result)])
    ).execute()
    return result


def byte_table(function: BaseDescriptor, input: TensorInfo) -> Array:
    """Tabulate what CpuRef's `function` makes of each byte, in the order of their bit patterns."""
    return _tabulated(function, input.with_shape((256,)))


@functools.lru_cache(256)
def _tabulated(function: BaseDescriptor, input: TensorInfo) -> Array:
    return on_reference(function, (input, every_byte(input.data_type)))


def stored_bounds(function: BaseDescriptor, input: TensorInfo) -> tuple[int, int] | None:
    """The lowest and the highest byte that `function` gives, or None if it does more than clamp the stored bytes."""
    table, every = byte_table(function, input), every_byte(input.data_type)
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


@layer_type()
class FusedSumsDescriptor(BaseFusedDescriptor):
    """An IntegerMatMul or an IntegerConvolution2d whose weights can be packed, a Cast to float32, and an epilogue."""

    head_inputs: int = 4

    def infer(
        self,
        input: TensorInfo,
        weights: TensorInfo,
        input_zero_point: TensorInfo | None = None,
        weights_zero_point: TensorInfo | None = None,
        *operands: TensorInfo,
    ) -> TensorInfo:
        return TensorInfo(self.head.output_infos([input, weights, input_zero_point, weights_zero_point])[0].shape)


def infos_and_constants(layer: Layer) -> tuple[list[TensorInfo | None], list[Array | None]]:
    """The type of each of a layer's inputs that is connected, and the value of each that is constant."""
    infos = [None if each is None else each.info for each in layer.sources]
    return infos, [None if each is None else each.constant for each in layer.sources]


def packing_refusal(
    head: BaseDescriptor, infos: Sequence[TensorInfo | None], constants: Sequence[Array | None]
) -> str | None:
    """Say why the weights of an IntegerMatMul or an IntegerConvolution2d cannot be packed, given its four inputs."""
    (_, weights, _, zero_points), input_zero_point = constants, infos[2]
    if weights is None or (infos[3] and zero_points is None):
        return "its weights or their zero points are not constant, so cannot be packed"
    if not weights.size:
        return "it has no weights"
    if isinstance(head, L.IntegerMatMulDescriptor) and (
        math.prod(weights.shape[:-2]) > 1
        or (input_zero_point and input_zero_point.size != 1)
        or (zero_points is not None and math.prod(zero_points.shape[:-1]) > 1)
    ):
        return "it has several matrices of weights, or zero points for rows"
    return None


@rule(L.IntegerMatMulDescriptor, L.IntegerConvolution2dDescriptor)
def fuse_cast(layer: Layer) -> Proposal:
    """Merge the sums of plain bytes with the Cast that makes floats of them."""
    reader = layer.output.sole_consumer
    if not (reader and reader.layer.descriptor == L.CastDescriptor(data_type=DataType.FLOAT32)):
        return "no Cast to float32 is its only reader"
    if reason := packing_refusal(layer.descriptor, *infos_and_constants(layer)):
        return reason
    patch = Patch(layer, reader.layer)
    fused = L.apply(FusedSumsDescriptor(head=layer.descriptor), *patch.tap_inputs(layer))
    return patch.replace(reader.layer.output, fused)


def _fuse(head: Layer, later: Epilogue) -> FusedSumsDescriptor | None:
    """Append `later` to the epilogue of some sums, if the code stays short and `ResultWriter` loads its operand."""
    fused = head.descriptor
    if not (isinstance(fused, FusedSumsDescriptor) and head.output.sole_consumer):
        return None
    epilogue = fused.epilogue.then(later)
    is_short = len(epilogue.links) <= _MOST_LINKS and not any(is_power(link.descriptor) for link in later.links)
    return fused.with_changes(epilogue=epilogue) if is_short and Broadcast.OTHER not in later.operands else None


fuse_epilogue = epilogue_rule(_fuse)
