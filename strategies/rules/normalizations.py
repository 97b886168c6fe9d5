"""Recognizes layer, RMS and group normalization that were exported in parts.

The first two are `scale * d / sqrt(mean(d ** 2) + epsilon) + bias`. The deviation `d` is `x - mean(x)` for layer
normalization, and `x` itself for RMS normalization.
"""

from typing import NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import Array, Layer, OutputSlot, Patch, Proposal, Rule, dims, rule
from netwright.core import patterns as P
from netwright.strategies.rules.formulas import Factor, Formula, cast_if_in_range, is_operation, is_product

_B = L.BinaryOperation
_NORMALIZATIONS = (L.LayerNormalizationDescriptor, L.RmsNormalizationDescriptor)


class _Deviation(NamedTuple):
    """`input`, less its mean over `axes` if there are any."""

    input: OutputSlot
    axes: tuple[int, ...] = ()


class _Divisor(NamedTuple):
    """A product, `scale * others / sqrt(mean(deviation ** 2, axes) + epsilon)`."""

    deviation: _Deviation
    axes: tuple[int, ...]
    epsilon: float
    scale: Array | None
    others: list[Factor]
    layers: list[Layer]


@rule(L.ElementwiseBinaryDescriptor)
def recognize_normalization(layer: Layer) -> Proposal:
    """Dividing by a standard deviation or a root mean square becomes LayerNormalization or RmsNormalization."""
    divisor = _divisor(layer.output) if is_product(layer) else None
    if divisor is None or len(divisor.others) != 1 or divisor.others[0][1] != 1:
        return "it does not divide a tensor by a root mean square"
    if _deviation(divisor.others[0][0], divisor.axes) != divisor.deviation:
        return "the root mean square is that of another tensor"
    return _normalized(layer, divisor, [], None)


@rule(L.ElementwiseBinaryDescriptor)
def recognize_distributed_normalization(layer: Layer) -> Proposal:
    """TensorFlow's `x * factor + (beta - mean * factor)` becomes LayerNormalization."""
    reason = "it is not a normalization with the division multiplied out"
    sources = [source.layer for source in layer.connected_sources]
    is_sum = is_operation(layer, _B.ADD, _B.SUBTRACT) and any(map(is_product, sources))
    if not (is_sum and all(isinstance(each.descriptor, L.ElementwiseBinaryDescriptor) for each in sources)):
        return reason
    whole = Formula(layer.output)
    for factor in whole.tensors:
        divisor = _divisor(factor)
        if divisor is None or divisor.others or not divisor.deviation.axes:
            continue
        x = divisor.deviation.input
        means = [each for each in whole.tensors if _averaged(each) == divisor.deviation]
        biases = [each for each in whole.tensors if each.const_tensor and _fits(each.info.shape, x)][:1]
        if means and whole.equals(
            (1, [(x, 1), (factor, 1)]), (-1, [(means[0], 1), (factor, 1)]), *((1.0, [(bias, 1.0)]) for bias in biases)
        ):
            return _normalized(layer, divisor, whole.layers, biases[0] if biases else None)
    return reason


@rule(L.ReshapingDescriptor)
def recognize_group_normalization(layer: Layer) -> Proposal:
    """PyTorch's InstanceNormalization between two reshapes, with a channel for each group, is GroupNormalization."""
    norm = layer.source().layer
    if not isinstance(norm.descriptor, L.InstanceNormalizationDescriptor) or not norm.output.sole_consumer:
        return "it is not the only reader of an InstanceNormalization"
    split, rows, result = norm.source().layer, norm.output.info, layer.output.info
    if not isinstance(split.descriptor, L.ReshapingDescriptor) or norm.descriptor.layout is not L.DataLayout.NCHW:
        return "the normalization is not over the last axes of a reshape"
    x, affine = split.source(), norm.sources[1:]
    if not (x.info.data_type.is_float and result.data_type.is_float) or result.rank < 2:
        return "it is not a floating-point tensor with channels"
    groups, channels = rows.shape[1], result.shape[1]
    if not (isinstance(groups, int) and isinstance(channels, int) and groups and channels and channels % groups == 0):
        return "the channels do not make equal groups"
    is_restored = dims.same_shape(x.info.shape, result.shape)
    keeps_channels = is_restored or (result.is_static and x.info.shape[:2] == result.shape[:2])
    if not (keeps_channels and dims.same_shape(rows.shape[:1], result.shape[:1])):
        return "the reshapes do more than gather the groups and part them again"
    if any(each is not None and (each.const_tensor is None or each.info.quantization) for each in affine):
        return "the scale or the bias of the groups is not a floating-point constant"
    scale, bias = (
        None if each is None or np.all(each.constant == neutral) else _for_each_channel(each, channels)
        for each, neutral in zip(affine, (1, 0), strict=True)
    )
    patch = Patch(norm, layer)
    input = patch.tap(x) if is_restored else L.reshape(patch.tap(x), result.static_shape)
    descriptor = L.GroupNormalizationDescriptor(
        groups=groups, epsilon=norm.descriptor.epsilon, layout=L.DataLayout.NCHW
    )
    return patch.replace(layer.output, L.apply(descriptor, input, scale, bias))


def _for_each_channel(constant: OutputSlot, channels: int) -> Array:
    """Repeat each group's value, or a scalar, for its channels."""
    values = np.asarray(constant.constant)
    return np.repeat(values, channels // values.size)


def _normalized(layer: Layer, divisor: _Divisor, parts: list[Layer], bias: OutputSlot | None) -> Proposal:
    """A patch that replaces `layer`, its `parts` and the layers of `divisor` by one normalization."""
    x, scale = divisor.deviation.input, divisor.scale
    if x.info.rank != layer.output.info.rank or (scale is not None and not _fits(scale.shape, x)):
        return "a constant enlarges the result"
    patch = Patch(*dict.fromkeys([*parts, *divisor.layers]))
    build = L.layer_normalization if divisor.deviation.axes else L.rms_normalization
    input, shift = patch.tap(x), None if bias is None else patch.tap(bias)
    return patch.replace(layer.output, build(input, scale, shift, axes=divisor.axes, epsilon=divisor.epsilon))


def _divisor(tensor: OutputSlot) -> _Divisor | None:
    """Read `tensor` as a product that divides by a root mean square, if it is one."""
    if not tensor.info.data_type.is_float or len((product := Formula(tensor)).terms) != 1:
        return None
    coefficient, factors = product.terms[0]
    roots = [each for each, power in factors if power == -0.5]
    if len(roots) != 1 or len((radicand := Formula(roots[0])).tensors) != 1:
        return None
    (variance,) = radicand.tensors
    line, squares = radicand.coefficients([(variance, 1)], []), _averaged(variance)
    if line is None or line[0] != 1 or line[1] < 0 or squares is None:
        return None
    if (deviation := _squared(squares.input, squares.axes)) is None:
        return None
    gammas = [each for each, power in factors if power == 1 and each.const_tensor][:1]
    others = list(factors)
    for taken in [(roots[0], -0.5), *((gamma, 1) for gamma in gammas)]:
        others.remove(taken)
    scale = None
    if gammas or coefficient != 1:
        gamma = np.asarray(gammas[0].constant if gammas else 1, np.float64)
        if (scale := cast_if_in_range(np.asarray(gamma * coefficient), tensor.info.data_type)) is None:
            return None
    layers = [*product.layers, *radicand.layers, variance.layer, squares.input.layer]
    return _Divisor(deviation, squares.axes, line[1], scale, others, layers)


def _averaged(mean: OutputSlot) -> _Deviation | None:
    """The tensor and the axes that `mean` is the mean of."""
    match descriptor := mean.layer.descriptor:
        case L.ReduceDescriptor(operation=L.ReduceOperation.MEAN, keep_dims=True):
            axes = tuple(sorted(descriptor.reduced_axes(mean.info.rank)))
            return _Deviation(mean.layer.source(), axes) if axes else None
    return None


def _deviation(tensor: OutputSlot, axes: tuple[int, ...]) -> _Deviation:
    """Read `tensor` as another less its mean over `axes`, or else as itself."""
    if is_operation(tensor.layer, _B.SUBTRACT):
        centered = _Deviation(tensor.layer.source(0), axes)
        if _averaged(tensor.layer.source(1)) == centered:
            return centered
    return _Deviation(tensor)


def _squared(squares: OutputSlot, axes: tuple[int, ...]) -> _Deviation | None:
    """The deviation that `squares` is the square of, if any."""
    if is_operation(squares.layer, _B.SQUARED_DIFFERENCE):
        a, b = squares.layer.source(0), squares.layer.source(1)
        return next((_Deviation(x, axes) for x, mean in ((a, b), (b, a)) if _averaged(mean) == (x, axes)), None)
    formula = Formula(squares)
    for base in formula.tensors[:1]:
        if formula.coefficients([(base, 1)] * 2) == [1] and base.info.rank == squares.info.rank:
            return _deviation(base, axes)
    return None


def _fits(shape: tuple[object, ...], x: OutputSlot) -> bool:
    """Whether a constant of `shape` broadcasts to `x`, whatever sizes that has when it runs."""
    pairs = zip(reversed(shape), reversed(x.info.shape), strict=False)
    return len(shape) <= x.info.rank and all(size in (1, full) for size, full in pairs)


def _can_absorb(x: OutputSlot, constant: OutputSlot) -> bool | str:
    if not x.info.data_type.is_float:
        return "the normalization is not floating-point"
    return _fits(constant.info.shape, x) or "the constant may enlarge the result"


@Rule.replacing(lambda x, gamma: P.any_layer(_NORMALIZATIONS, x, name="norm") * P.constant(gamma), _can_absorb)
def fuse_normalization_scale(x: OutputSlot, gamma: OutputSlot, norm: Layer) -> OutputSlot:
    """A constant factor after layer or RMS normalization becomes its scale."""
    return L.apply(norm.descriptor, x, gamma)


@Rule.replacing(
    lambda x, beta, gamma=None: P.any_layer(_NORMALIZATIONS, x, gamma, name="norm") + P.constant(beta), _can_absorb
)
def fuse_normalization_bias(x: OutputSlot, beta: OutputSlot, gamma: OutputSlot | None, norm: Layer) -> OutputSlot:
    """A constant added after layer or RMS normalization becomes its bias."""
    return L.apply(norm.descriptor, x, gamma, beta)
