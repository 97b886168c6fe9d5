"""Folding a per-channel scale and shift into the weights and bias of the layer before."""

import numpy as np

from netwright import layers as L
from netwright.core import Array, Layer, OutputSlot, Patch, Proposal, rule

__all__ = ["fuse_batch_normalization", "fuse_bias"]


@rule(L.BatchNormalizationDescriptor)
def fuse_batch_normalization(layer: Layer) -> Proposal:
    """Batch normalization goes into the convolution or fully connected layer that feeds it."""
    assert isinstance(layer.descriptor, L.BatchNormalizationDescriptor)
    input, *statistics = (layer.source(index) for index in range(5))
    if not all(slot.const_tensor and slot.info.data_type.is_float for slot in statistics):
        return "its statistics are not floating-point constants"
    mean, variance, beta, gamma = (np.asarray(slot.constant, np.float64) for slot in statistics)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + layer.descriptor.epsilon)
        shift = beta - mean * scale
    return _fused(input, layer, layer.descriptor.layout.channel_axis(input.info.rank), scale, shift)


@rule(L.ElementwiseBinaryDescriptor)
def fuse_bias(layer: Layer) -> Proposal:
    """Adding a constant to each channel of a convolution or fully connected layer becomes its bias."""
    assert isinstance(layer.descriptor, L.ElementwiseBinaryDescriptor)
    input, addend = sorted((layer.source(0), layer.source(1)), key=lambda slot: slot.const_tensor is not None)
    axes = _channel_axes(input.layer)
    if layer.descriptor.operation is not L.BinaryOperation.ADD or addend.const_tensor is None or axes is None:
        return "it does not add a constant to a convolution or a fully connected layer"
    rank, channels = input.info.rank, input.info.shape[axes[0]]
    shape = (1,) * (rank - addend.info.rank) + addend.info.shape
    if len(shape) != rank or addend.info.size != shape[axes[0]] or shape[axes[0]] not in (1, channels):
        return "the constant is not one value for each channel"
    return _fused(input, layer, axes[0], None, np.asarray(addend.constant, np.float64).ravel())


def _channel_axes(layer: Layer) -> tuple[int, int] | None:
    """The axis of output channels in the layer's output, and in its weights."""
    match descriptor := layer.descriptor:
        case L.ConvolutionDescriptor():
            return descriptor.layout.channel_axis(layer.output.info.rank), 0
        case L.DepthwiseConvolution2dDescriptor():
            return descriptor.layout.channel_axis(4), 3
        case L.FullyConnectedDescriptor():
            return layer.output.info.rank - 1, 0
    return None


def _fused(input: OutputSlot, layer: Layer, axis: int, scale: Array | None, shift: Array) -> Proposal:
    """`layer` computes `input * scale + shift` along `axis`; the layer that gives `input` does it instead."""
    producer = input.layer
    axes = _channel_axes(producer)
    if axes is None or axes[0] != axis:
        return "it does not follow a convolution or a fully connected layer with the same channel axis"
    weights, bias = producer.source("weights"), producer.inputs["bias"].source
    if not input.info.data_type.is_float or not weights.info.is_static:
        return f"{producer} is not floating-point with weights of a fixed shape"
    if (scale is not None and weights.const_tensor is None) or (bias and bias.const_tensor is None):
        return f"the weights or the bias of {producer} are not constant"
    patch, dtype = Patch(producer, layer), input.info.data_type.numpy
    new_bias = np.asarray(bias.constant, np.float64) if bias else np.zeros(weights.info.static_shape[axes[1]])
    scaled = []
    with np.errstate(all="ignore"):
        if scale is not None:
            per_channel = np.expand_dims(scale, [a for a in range(weights.info.rank) if a != axes[1]])
            scaled, new_bias = [(np.asarray(weights.constant) * per_channel).astype(dtype)], new_bias * scale
        new_bias = (new_bias + shift).astype(dtype)
    if not all(np.isfinite(array).all() for array in [*scaled, new_bias]):
        return f"the fused weights would not be finite in {dtype}"
    new_weights = scaled[0] if scaled else patch.tap(weights)
    fused = L.apply(producer.descriptor, patch.tap(producer.source()), new_weights, new_bias, name=producer.name)
    return patch.replace(layer.output, fused)


RULES = (fuse_batch_normalization, fuse_bias)
