"""Folds a constant scale and shift into the weights and bias of the layer before.

For a layer that declares a `weighted_sum`, `(W x + b) * scale + shift` is `(W * scale) x + (b * scale + shift)`, with a
scale and a shift for each output channel. Batch normalization is the case `scale = gamma / sqrt(variance + epsilon)`
and `shift = beta - mean * scale`.
"""

import math
from typing import NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import Array, DataType, Layer, OutputSlot, Patch, Proposal, rule
from netwright.core.types.chunks import everywhere
from netwright.core.types.storage import read_only
from netwright.strategies.rules.formulas import cast_if_in_range, is_operation
from netwright.strategies.rules.neighbours import shows_sign_of_zero

_B = L.BinaryOperation
_NO_WEIGHTS = "it is not the only reader of a floating-point convolution or fully connected layer"
# Beside a larger addend a sum loses many digits, at times on purpose: `(x + big) - big` is a way to round.
_LARGEST_SHIFT, _LARGEST_16_BIT_SHIFT = 2.0**10, 2.0**6
_FINEST_FRACTION = 2.0**-8
# Just to consider a larger constant would take hundreds of megabytes of float64.
_MOST_ELEMENTS = 1 << 22


class _Affine(NamedTuple):
    """`input * scale + shift`, in float64. None is a step that is left out."""

    input: OutputSlot
    scale: Array | None
    shift: Array | None


def _varying_input(layer: Layer) -> OutputSlot:
    """The first input of `layer`, or its last if the first is constant."""
    return layer.source(-1) if layer.source().const_tensor else layer.source()


def _as_affine(layer: Layer) -> _Affine | None:
    """Read `layer` as a scale and a shift by constants, if it is one."""
    descriptor = layer.descriptor
    if isinstance(descriptor, L.ActivationDescriptor) and descriptor.function is L.ActivationFunction.LINEAR:
        scale = None if descriptor.alpha == 1 else np.array(descriptor.alpha)
        return _Affine(layer.source(), scale, np.array(descriptor.beta) if descriptor.beta else None)
    if not isinstance(descriptor, L.ElementwiseBinaryDescriptor):
        return None
    input = _varying_input(layer)
    is_first = input is layer.source()
    constant = layer.source(int(is_first)).const_tensor
    if constant is None or math.prod(constant.info.static_shape) > _MOST_ELEMENTS:
        return None
    values = constant.array.astype(np.float64)
    match descriptor.operation:
        case _B.ADD:
            return _Affine(input, None, values)
        case _B.SUBTRACT:
            return _Affine(input, None, -values) if is_first else _Affine(input, np.array(-1.0), values)
        case _B.MULTIPLY:
            return _Affine(input, values, None)
        case _B.DIVIDE if is_first:
            with np.errstate(all="ignore"):
                return _Affine(input, 1 / values, None)
    return None


@rule(L.BatchNormalizationDescriptor)
def fuse_batch_normalization(layer: Layer) -> Proposal:
    """Batch normalization goes into the convolution or fully connected layer that feeds it."""
    assert isinstance(layer.descriptor, L.BatchNormalizationDescriptor)
    input, *statistics = (layer.source(index) for index in range(5))
    if (axis := _channel_axis(input)) is None:
        return _NO_WEIGHTS
    if axis != layer.descriptor.layout.channel_axis(input.info.rank):
        return f"{input.layer} has its channels on another axis"
    if not all(slot.const_tensor and slot.info.data_type.is_float for slot in statistics):
        return "its statistics are not floating-point constants"
    mean, variance, beta, gamma = (np.asarray(slot.constant, np.float64) for slot in statistics)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + layer.descriptor.epsilon)
        shift = beta - mean * scale
    # Dividing by a square root is never exact, so an exact sum matters only if a large mean is taken from it.
    return _fused(layer, _Affine(input, scale, shift), bool(np.any(np.abs(shift) > _LARGEST_SHIFT)))


@rule(L.ElementwiseBinaryDescriptor, L.ActivationDescriptor)
def fuse_bias(layer: Layer) -> Proposal:
    """Adding a constant to each channel of a convolution or fully connected layer goes into its bias."""
    return _fused_arithmetic(layer, scales=False)


@rule(L.ElementwiseBinaryDescriptor, L.ActivationDescriptor)
def fuse_scale(layer: Layer) -> Proposal:
    """Scaling each channel of a convolution or fully connected layer by a constant goes into its weights and bias."""
    return _fused_arithmetic(layer, scales=True)


def _fused_arithmetic(layer: Layer, *, scales: bool) -> Proposal:
    """Fuse an affine `layer` into the weighted sum before it: one that `scales`, or else one that only adds."""
    if (axis := _channel_axis(_varying_input(layer))) is None:
        return _NO_WEIGHTS
    if (affine := _as_affine(layer)) is None or (affine.scale is not None) != scales:
        return "it does not scale by a constant" if scales else "it does not just add a constant"
    rank, channels = affine.input.info.rank, affine.input.info.shape[axis]
    for values in (each for each in (affine.scale, affine.shift) if each is not None):
        shape = (1,) * (rank - values.ndim) + values.shape
        if len(shape) != rank or values.size != shape[axis] or values.size not in (1, channels):
            return "the constant is not one value for each channel"
    largest = _LARGEST_SHIFT if affine.input.info.data_type.numpy.itemsize > 2 else _LARGEST_16_BIT_SHIFT
    if affine.shift is not None and np.any(np.abs(affine.shift) > largest):
        return "the constant is so large that the order of the additions would show"
    if affine.scale is not None and np.any(affine.scale <= 0) and shows_sign_of_zero(layer):
        return "it changes the sign of a zero, which a later layer reads"
    return _fused(layer, affine)


def _channel_axis(tensor: OutputSlot) -> int | None:
    """The axis of the channels of `tensor`, if it is a floating-point weighted sum that only one layer reads."""
    weighted = tensor.layer.descriptor.weighted_sum
    if weighted is None or not tensor.sole_consumer or not tensor.info.data_type.is_float:
        return None
    return weighted.channel_axis % tensor.info.rank


def _fused(layer: Layer, affine: _Affine, needs_exact_sums: bool = True) -> Proposal:
    """A patch in which the weighted sum before `layer` does that layer's work, `affine`, too."""
    input, scale, shift = affine
    producer, data_type, weighted = input.layer, input.info.data_type, input.layer.descriptor.weighted_sum
    assert weighted
    weights, bias = producer.source(weighted.weights), producer.inputs[weighted.bias].source if weighted.bias else None
    weights_axis = weighted.output_axis % weights.info.rank
    if shift is not None and not weighted.bias:
        return f"{producer} has no input for a bias"
    if any(each is not None and each.info.data_type is not data_type for each in (weights, bias)):
        return f"the weights or the bias of {producer} are not {data_type}"
    if not isinstance(channels := weights.info.shape[weights_axis], int):
        return f"the number of channels of {producer} is not fixed"
    if (scale is not None and weights.const_tensor is None) or (bias is not None and bias.const_tensor is None):
        return f"the weights or the bias of {producer} are not constant"
    stored: dict[str | None, Array | None] = {}
    with np.errstate(all="ignore"):
        if scale is not None:
            stored[weighted.weights] = _scaled(np.asarray(weights.constant), np.ravel(scale), weights_axis, data_type)
        if bias is not None or shift is not None:
            old_bias = np.asarray(bias.constant, np.float64) if bias is not None else np.zeros(channels)
            new_bias = old_bias * (1 if scale is None else np.ravel(scale)) + (0 if shift is None else np.ravel(shift))
            stored[weighted.bias] = cast_if_in_range(new_bias, data_type)
        fused = [values for values in stored.values() if values is not None]
        if len(fused) < len(stored):
            return f"the fused weights would be out of the range of {data_type}"
        # Such weights sum whole numbers exactly, so that `floor(sum / 9)` is right. Weights of 1 / 9 would not.
        is_exact = needs_exact_sums and all(
            each.constant is not None and _is_coarse(each.constant) for each in (weights, bias) if each is not None
        )
        if is_exact and (bias is not None or scale is not None) and not all(map(_is_coarse, fused)):
            return f"the sums of {producer} may be exact, and the fused weights would round them"
    patch = Patch(producer, layer)
    inputs = [stored.get(slot.name, tap) for slot, tap in zip(producer.inputs, patch.tap_inputs(producer), strict=True)]
    return patch.replace(layer.output, L.apply(producer.descriptor, *inputs, name=producer.name))


def _scaled(weights: Array, scale: Array, axis: int, data_type: DataType) -> Array | None:
    """Multiply the slices along `axis` by `scale`; None if out of range. The result is the only large array made."""
    other_axes = tuple(each for each in range(weights.ndim) if each != axis)
    largest = np.maximum(weights.max(other_axes, initial=0), -weights.min(other_axes, initial=0))
    if cast_if_in_range(largest * scale, data_type) is None:
        return None
    result = np.empty_like(weights, data_type.numpy)
    np.multiply(weights, np.expand_dims(scale, other_axes), out=result, casting="unsafe")
    return read_only(result)


def _is_coarse(values: Array) -> bool:
    """Whether all are whole numbers or simple binary fractions, which trained weights are not."""
    return everywhere(lambda piece: np.fmod(piece, _FINEST_FRACTION) == 0, values)


@rule(L.ElementwiseBinaryDescriptor)
def merge_constant_arithmetic(layer: Layer) -> Proposal:
    """`(x * a) * b` becomes one product or quotient where that rounds alike, since `a` or `b` is a power of two."""
    between = _varying_input(layer)
    data_type = between.info.data_type
    if data_type not in (DataType.FLOAT32, DataType.FLOAT64) or not between.sole_consumer:
        return "it is not the only reader of a float32 or float64 tensor"
    inner = _as_affine(between.layer)
    outer = inner and _as_affine(layer)
    if not (inner and outer and inner.shift is None and outer.shift is None):
        return "it is not the second of two scalings by constants"
    a, b = inner.scale, outer.scale
    if a is None or b is None or np.broadcast(a, b).size > max(a.size, b.size):
        return "a factor is missing, or the merged constant would be larger than either"
    kept, factor, power = (layer, b, a) if _is_power_of_two(a) else (between.layer, a, b)
    if not _is_power_of_two(power):
        return "neither constant is a power of two, so one step would round differently from two"
    if np.any(np.sign(np.abs(a) - 1) * np.sign(np.abs(b) - 1) < 0):
        return "one factor enlarges and the other shrinks, so the value in between may overflow or vanish"
    divides = is_operation(kept, _B.DIVIDE)
    with np.errstate(all="ignore"):
        wanted = np.asarray(kept.source(1).constant, np.float64) / power if divides else factor * power
        merged = np.asarray(wanted).astype(data_type.numpy)
    if not np.all(np.isfinite(merged) & (np.abs(merged) >= np.finfo(merged.dtype).smallest_normal)):
        return f"the merged constant would be out of the range of {data_type}"
    patch = Patch(between.layer, layer)
    return patch.replace(layer.output, (L.divide if divides else L.multiply)(patch.tap(inner.input), merged))


def _is_power_of_two(values: Array) -> bool:
    return bool(np.all(np.abs(np.frexp(values)[0]) == 0.5))


RULES = (fuse_batch_normalization, fuse_bias, fuse_scale, merge_constant_arithmetic)
