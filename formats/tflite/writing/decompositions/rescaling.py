"""Keeps quantized layers integer where LiteRT has no kernel for them, or none for their scales."""

import math

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.backends.reference.quantized import dequantize
from netwright.core import ConstTensor, DataType, INetwork, OutputSlot, Quantization, Requantization, TensorInfo
from netwright.formats.tflite.writing.guards import FIXED_RESULTS, WIDE_SOFTMAX
from netwright.formats.tflite.writing.limits import BYTES, NARROW
from netwright.formats.tflite.writing.registry import decomposes
from netwright.strategies.decompositions.registry import Priority

_B, _F, _R = L.BinaryOperation, L.ActivationFunction, L.ReduceOperation
_ROUNDS_TWICE = "it rounds more than once"
_FINER = 128  # int16 holds this many steps for each one of a byte, whatever its zero point
_GELU_ERROR = 5e-4  # the most by which Gelu differs from its tanh form
_FIXING = {
    L.SoftmaxDescriptor: "SOFTMAX",
    L.LogSoftmaxDescriptor: "LOG_SOFTMAX",
    L.L2NormalizationDescriptor: "L2_NORMALIZATION",
}


def _form(tensor: OutputSlot) -> Requantization | None:
    """Return how a tensor is stored, if it has 8 or 16 bits and one scale."""
    info = tensor.info
    if not info.quantization or info.quantization.axis is not None or info.data_type not in NARROW:
        return None
    return Requantization(info.quantization, info.data_type)


def _wanted(descriptor: L.RequantizingDescriptor, *inputs: OutputSlot | None) -> Requantization | None:
    """Return how a layer stores its result, if its first input is of the kind that `_form` takes."""
    if inputs[0] is None or not _form(inputs[0]):
        return None
    (info,) = descriptor.output_infos([None if each is None else each.info for each in inputs])
    return Requantization(info.quantization, info.data_type) if info.quantization else None


def _stored_as(tensor: OutputSlot, form: Requantization) -> OutputSlot:
    return tensor if _form(tensor) == form else L.apply(L.QuantizeDescriptor(requantize=form), tensor)


def _wide(form: Requantization) -> Requantization:
    """Return the int16 form that holds each value of a form of bytes. Any other stays."""
    if form.data_type not in BYTES:
        return form
    return Requantization(Quantization(form.quantization.scale / _FINER), DataType.INT16)


def _up_to(largest: float) -> Requantization:
    """Return the int16 form that saturates at this magnitude."""
    return Requantization(Quantization(largest / (2**15 - 1)), DataType.INT16)


def _own(tensor: OutputSlot) -> Requantization:
    form = _form(tensor)
    assert form
    return form


def _widened(tensor: OutputSlot) -> OutputSlot:
    return _stored_as(tensor, _wide(_own(tensor)))


def _fixed(operator: str, tensor: OutputSlot) -> Requantization | None:
    """Return the only form that this operator can give the result for a tensor."""
    quantization = FIXED_RESULTS.get((operator, tensor.info.data_type))
    return Requantization(quantization, tensor.info.data_type) if quantization else None


def _number(value: float, like: OutputSlot) -> ConstTensor:
    """Make a scalar of a tensor's data type that stands for exactly `value`, which is not zero."""
    data_type = like.info.data_type
    middle, steps = 128 * (data_type is DataType.UINT8), 2**14 if data_type is DataType.INT16 else 2**6
    stored = np.array(middle + math.copysign(steps, value), data_type.numpy)
    return ConstTensor(stored, Quantization(abs(value) / steps, middle))


def _times(tensor: OutputSlot, factor: float) -> OutputSlot:
    """Multiply without rounding: the integers stay or are mirrored, and the scale changes."""
    if factor == 1:
        return tensor
    form, (low, high) = _own(tensor), tensor.info.data_type.integer_range
    point = form.quantization.zero_point
    if factor < 0 and form.data_type in BYTES:
        point = low + high - point
    result = attrs.evolve(form, quantization=Quantization(form.quantization.scale * abs(factor), point))
    return L.multiply(tensor, _number(factor, tensor), requantize=result)


def _like(tensor: OutputSlot, wanted: Requantization) -> tuple[OutputSlot, Requantization]:
    """Give an operand and a result one data type, as kernels need: int16 if theirs differ."""
    return (tensor, wanted) if tensor.info.data_type is wanted.data_type else (_widened(tensor), _wide(wanted))


def _affine(x: OutputSlot, factor: float, offset: float, wanted: Requantization) -> OutputSlot:
    """Compute `factor * x + offset`."""
    x, result = _like(x, wanted)
    x = _times(x, factor)
    return _stored_as(L.add(x, _number(offset, x), requantize=result) if offset else x, wanted)


def _hard_sigmoid(x: OutputSlot, factor: float, offset: float, wanted: Requantization) -> OutputSlot:
    line, stated = _affine(x, factor, offset, wanted), wanted.quantization
    low, high = (end - stated.zero_point for end in line.info.data_type.integer_range)
    saturates = low == 0 and high <= round(1 / stated.scale)
    return line if saturates else L.bounded_relu(line, 0, 1, requantize=wanted)


def _squashed(function: L.ActivationFunction, x: OutputSlot) -> OutputSlot:
    """Apply a sigmoid or a tanh, with the scale that its kernel gives."""
    if function is _F.SIGMOID:
        return L.sigmoid(x, requantize=_fixed("LOGISTIC", x))
    return L.tanh(x, requantize=_fixed("TANH", x))


def _gated(x: OutputSlot, gate: OutputSlot, wanted: Requantization) -> OutputSlot:
    x, result = _like(x, wanted) if x.info.data_type is gate.info.data_type else (_widened(x), _wide(wanted))
    return _stored_as(L.multiply(x, _like(gate, result)[0], requantize=result), wanted)


def _every_value(info: TensorInfo) -> ConstTensor:
    low, high = info.data_type.integer_range
    return ConstTensor(np.arange(low, high + 1).astype(info.data_type.numpy), info.quantization)


def _swish(x: OutputSlot, alpha: float, wanted: Requantization) -> OutputSlot:
    """Multiply by a sigmoid of 8 bits if that costs less than a step of the result, and else by one of 16.

    The 8-bit sigmoid ends at 255/256, so large results come out a step low unless it is stretched to end at 1.
    """
    if x.info.data_type in BYTES:
        reals = dequantize(_every_value(x.info).array, x.info).astype(np.float64)
        exact = 0.5 + 0.5 * np.tanh(alpha * reals / 2)
        steps = np.minimum(np.rint(exact * 256), 255)
        errors = {top: reals * (steps / top - exact) / wanted.quantization.scale for top in (256, 255)}
        top = min(errors, key=lambda each: float(np.square(errors[each]).sum()))
        if np.abs(errors[top]).max() < 1:
            return _gated(x, _times(_squashed(_F.SIGMOID, _times(x, alpha)), 256 / top), wanted)
    x = _widened(x)
    return _gated(x, _squashed(_F.SIGMOID, _times(x, alpha)), wanted)


def _gelu_gate(x: OutputSlot) -> OutputSlot:
    """Compute the sigmoid of a cubic by which `gelu_tanh` multiplies. Beyond 4 it is 0 or 1 in 16 bits."""
    x, slope = _stored_as(x, _up_to(4)), math.sqrt(8 / math.pi)
    factor = _affine(L.multiply(x, x, requantize=_up_to(16)), 0.044715 * slope, slope, _up_to(3))
    return _squashed(_F.SIGMOID, L.multiply(x, factor, requantize=_up_to(12)))


@decomposes(L.ActivationDescriptor, inexact=_ROUNDS_TWICE)
def activation_in_integers(descriptor: L.ActivationDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Build an activation from the integer kernels that delegates and NPUs have."""
    if not (wanted := _wanted(descriptor, x)):
        return None
    alpha, beta = descriptor.alpha, descriptor.beta
    match function := descriptor.function:
        case _F.LINEAR if alpha:
            return _affine(x, alpha, beta, wanted)
        case _F.HARD_SIGMOID if alpha:
            return _hard_sigmoid(x, alpha, beta, wanted)
        case _F.SWISH if alpha:
            return _swish(x, alpha, wanted)
        case _F.HARD_SWISH:
            return _gated(x, _hard_sigmoid(x, 1 / 6, 0.5, _up_to(1)), wanted)
        case _F.GELU | _F.GELU_TANH if x.info.data_type not in BYTES or wanted.quantization.scale > 4 * _GELU_ERROR:
            return _gated(x, _gelu_gate(x), wanted)  # for finer bytes, a table is better
        case _F.SIGMOID | _F.TANH:
            height, slope = (alpha, beta) if function is _F.TANH else (1, 1)
            step = 2**-8 if function is _F.SIGMOID else abs(height) * 2**-7
            if height and slope:
                x = _widened(x) if wanted.quantization.scale < step else x
                return _stored_as(_times(_squashed(function, _times(x, slope)), height), wanted)
    return None


@decomposes(L.Pooling2dDescriptor, inexact=_ROUNDS_TWICE)
def pooling_as_mean(descriptor: L.Pooling2dDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Average a whole image with MEAN, which can rescale."""
    wanted, window = _wanted(descriptor, x), descriptor.window
    if not wanted or wanted == _form(x) or descriptor.algorithm is not L.PoolingAlgorithm.AVERAGE:
        return None
    is_whole = descriptor.layout is L.DataLayout.NHWC and x.info.shape[1:3] == window
    if not is_whole or descriptor.dilations != (1, 1) or np.any(descriptor.pads(window, window)):
        return None
    return L.reduce_mean(x, (1, 2), keep_dims=True, requantize=wanted)


@decomposes(L.PoolingDescriptor, L.ResizeDescriptor, L.ReduceDescriptor, priority=Priority.TYPE, inexact=_ROUNDS_TWICE)
def rescale_afterwards(
    descriptor: L.RequantizingDescriptor, x: OutputSlot, *others: OutputSlot | None
) -> OutputSlot | None:
    """Keep the scale through a layer whose results lie among its inputs. Finer averages are taken in 16 bits."""
    if not (wanted := _wanted(descriptor, x, *others)) or wanted == _form(x):
        return None
    match descriptor:
        case L.PoolingDescriptor(algorithm=L.PoolingAlgorithm.MAX) | L.ReduceDescriptor(operation=_R.MAX | _R.MIN):
            pass
        case L.ResizeDescriptor(method=L.ResizeMethod.NEAREST):
            pass
        case L.PoolingDescriptor(algorithm=L.PoolingAlgorithm.AVERAGE) | L.ResizeDescriptor():
            x = _widened(x) if wanted.quantization.scale < _own(x).quantization.scale else x
        case _:
            return None
    return _stored_as(L.apply(descriptor.with_changes(requantize=_own(x)), x, *others), wanted)


@decomposes(*_FIXING, priority=Priority.TYPE, inexact=_ROUNDS_TWICE)
def rescale_fixed_result(descriptor: L.RequantizingDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Rescale the result of a kernel that has one scale for it, unless that would lose more than a step."""
    operator = next(name for kind, name in _FIXING.items() if isinstance(descriptor, kind))
    wanted, given = _wanted(descriptor, x), _fixed(operator, x)
    if not wanted or not given or not wanted.data_type or wanted in (given, WIDE_SOFTMAX):
        return None
    stated = wanted.quantization
    if operator == "SOFTMAX" and given.data_type in BYTES and stated.scale < given.quantization.scale:
        given = WIDE_SOFTMAX
    lowest = (wanted.data_type.integer_range[0] - stated.zero_point) * stated.scale
    is_cut_off = operator == "LOG_SOFTMAX" and lowest + stated.scale < -255 * given.quantization.scale
    if is_cut_off or 2 * stated.scale < given.quantization.scale:
        return None
    return _stored_as(L.apply(descriptor.with_changes(requantize=given), x), wanted)


@decomposes(L.ElementwiseBinaryDescriptor, priority=Priority.TYPE, inexact=_ROUNDS_TWICE)
def rescale_operands(descriptor: L.ElementwiseBinaryDescriptor, *operands: OutputSlot) -> OutputSlot | None:
    """Give the operands of Maximum and Minimum the result's scale, and those of mixed types 16 bits."""
    if not all(map(_form, operands)) or not (wanted := _wanted(descriptor, *operands)):
        return None
    result = wanted
    if descriptor.operation in (_B.MAXIMUM, _B.MINIMUM):
        changed = [_stored_as(each, wanted) for each in operands]
    elif any(each.info.data_type is not wanted.data_type for each in operands):
        changed, result = list(map(_widened, operands)), _wide(wanted)
    else:
        return None
    if result == wanted and changed == list(operands):
        return None
    return _stored_as(L.apply(descriptor.with_changes(requantize=result), *changed), wanted)


@decomposes(L.ActivationDescriptor, L.ElementwiseUnaryDescriptor, priority=Priority.TYPE)
def by_table(descriptor: L.RequantizingDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Look any function of a byte up in a table of its 256 results."""
    if x.info.data_type not in BYTES or not _wanted(descriptor, x):
        return None
    table = constant_value(L.apply(descriptor, INetwork().add_constant(_every_value(x.info))))
    if table is None:
        return None
    index, lowest = L.cast(L.reinterpret(x, None), DataType.INT32), x.info.data_type.integer_range[0]
    return L.gather(x.network.add_constant(table), index + abs(lowest) if lowest else index)
