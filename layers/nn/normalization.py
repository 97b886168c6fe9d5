"""Declares the layers that rescale values by statistics, given or measured."""

from enum import auto

from netwright.core import (
    Choice,
    Counterpart,
    DataLayout,
    Dim,
    Family,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.types.layout import Permutation
from netwright.layers.builders import Ints, apply, as_ints, builder, builder_for
from netwright.layers.checks import axes_of, axis_of, moved_axes, require_broadcasts_to, require_real, require_shape
from netwright.layers.math.binary import add, divide, multiply, subtract
from netwright.layers.math.reduction import reduce_mean
from netwright.layers.math.unary import sqrt
from netwright.layers.requantization import RequantizingDescriptor
from netwright.layers.tensor.reshape import expand_dims
from netwright.layers.tensor.shorthands import typed_like, widened

__all__ = [
    "BatchNormalizationDescriptor",
    "GroupNormalizationDescriptor",
    "InstanceNormalizationDescriptor",
    "L2NormalizationDescriptor",
    "LayerNormalizationDescriptor",
    "LogSoftmaxDescriptor",
    "NormalizationAlgorithmChannel",
    "NormalizationDescriptor",
    "RmsNormalizationDescriptor",
    "SoftmaxDescriptor",
    "batch_normalization",
    "group_normalization",
    "instance_normalization",
    "l2_normalization",
    "layer_normalization",
    "local_response_normalization",
    "log_softmax",
    "rms_normalization",
    "softmax",
]


@layer_type("BatchNormalization")
class BatchNormalizationDescriptor(RequantizingDescriptor):
    """`gamma * (input - mean) / sqrt(variance + epsilon) + beta`, with one of each per channel."""

    family = Family.NORMALIZATION
    traits = Trait.HAS_LAYOUT | Trait.TOLERATES_FLOAT16
    epsilon: float = 1e-5
    layout: DataLayout = DataLayout.NHWC

    def infer(
        self, input: TensorInfo, mean: TensorInfo, variance: TensorInfo, beta: TensorInfo, gamma: TensorInfo
    ) -> TensorInfo:
        channels = _channels(input, self.layout)
        for slot, info in (("mean", mean), ("variance", variance), ("beta", beta), ("gamma", gamma)):
            require_real(slot, info)
            require_shape(slot, info, (channels,), f"one value for each channel of the {self.layout} input")
        return self.result(input.shape, input)

    def expand(
        self, input: OutputSlot, mean: OutputSlot, variance: OutputSlot, beta: OutputSlot, gamma: OutputSlot
    ) -> OutputSlot | None:
        types = {slot.info.data_type for slot in (input, mean, variance, beta, gamma)}
        if input.info.quantization or len(types) > 1:
            return None
        scale = divide(gamma, sqrt(add(variance, self.epsilon)))
        if self.layout is DataLayout.NCHW and (spatial := range(1, input.info.rank - 1)):
            mean, scale, beta = (expand_dims(slot, spatial) for slot in (mean, scale, beta))
        return add(multiply(subtract(input, mean), scale), beta)


@builder
def batch_normalization(
    input: Operand,
    mean: Operand,
    variance: Operand,
    beta: Operand,
    gamma: Operand,
    *,
    epsilon: float = 1e-5,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Normalize each channel with stored statistics: `gamma * (input - mean) / sqrt(variance + epsilon) + beta`.

    Args:
        input: A tensor with a batch, C channels and any number of spatial axes.
        mean, variance: [C] each.
        beta: The shift, [C]. As in Arm NN, it comes before the scale.
        gamma: The scale, [C].
        epsilon: What is added to the variance, under the root.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = BatchNormalizationDescriptor(epsilon=epsilon, layout=DataLayout(layout), requantize=requantize)
    return apply(descriptor, input, mean, variance, beta, gamma, name=name)


@layer_type()
class _ScoresDescriptor(RequantizingDescriptor):
    family = Family.NORMALIZATION
    traits = Trait.ALONG_AXIS | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    axis: int = -1
    beta: float = 1.0
    """What the input is multiplied by first."""

    def infer(self, input: TensorInfo) -> TensorInfo:
        require_real("input", input)
        axis_of(self.axis, input.rank)
        return self.result(input.shape, input)


@layer_type("Softmax")
class SoftmaxDescriptor(_ScoresDescriptor):
    """`exp(beta * input)`, divided by its sum along one axis."""


@layer_type("LogSoftmax")
class LogSoftmaxDescriptor(_ScoresDescriptor):
    """The logarithm of Softmax, computed without its underflow."""


def _softmax(
    kind: type[_ScoresDescriptor],
    input: Operand,
    axis: int = -1,
    *,
    beta: float = 1.0,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Normalize scores along an axis.

    Args:
        input: The scores, whose shape the output has.
        axis: The axis along which the probabilities sum to 1.
        beta: What the scores are multiplied by first: one over the temperature.
    """
    return apply(kind(axis=axis, beta=beta, requantize=requantize), input, name=name)


softmax = builder_for(SoftmaxDescriptor, "softmax", _softmax, "Turn scores into probabilities: `exp(x) / sum(exp(x))`.")
log_softmax = builder_for(LogSoftmaxDescriptor, "log_softmax", _softmax, "Turn scores into logs of probabilities.")


@layer_type()
class _OverAxesDescriptor(RequantizingDescriptor):
    family = Family.NORMALIZATION
    traits = Trait.TOLERATES_FLOAT16
    axes: tuple[int, ...] = (-1,)
    epsilon: float = 1e-5

    def infer(self, input: TensorInfo, scale: TensorInfo | None = None, bias: TensorInfo | None = None) -> TensorInfo:
        require_real("input", input)
        require(axes_of(self.axes, input.rank), "`axes` is empty; name at least one axis to normalize over")
        for slot, info in (("scale", scale), ("bias", bias)):
            if info:
                require_real(slot, info)
                require_broadcasts_to(slot, info, input.shape)
        return self.result(input.shape, input)

    def _expanded(
        self, input: OutputSlot, scale: OutputSlot | None, bias: OutputSlot | None, *, centered: bool
    ) -> OutputSlot | None:
        """Build the normalization from other layers, in float32 or wider. `centered` subtracts the mean first."""
        if any(slot is not None and slot.info.quantization for slot in (input, scale, bias)):
            return None
        x = widened(input)
        if centered:
            x = subtract(x, reduce_mean(x, self.axes, keep_dims=True))
        x = divide(x, sqrt(add(reduce_mean(multiply(x, x), self.axes, keep_dims=True), self.epsilon)))
        x = multiply(x, typed_like(scale, x)) if scale is not None else x
        return typed_like(add(x, typed_like(bias, x)) if bias is not None else x, input)

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart:
        return Counterpart(self.with_changes(axes=moved_axes(self.axes, permutation)), inputs=(0, 1, 2))


@layer_type("LayerNormalization")
class LayerNormalizationDescriptor(_OverAxesDescriptor):
    """`(input - mean) / sqrt(variance + epsilon) * scale + bias`, measured over `axes`.

    The scale and the bias broadcast to the input.
    """

    def expand(self, input: OutputSlot, scale: OutputSlot | None, bias: OutputSlot | None) -> OutputSlot | None:
        return self._expanded(input, scale, bias, centered=True)


@layer_type("RmsNormalization")
class RmsNormalizationDescriptor(_OverAxesDescriptor):
    """`input / sqrt(mean(input ** 2) + epsilon) * scale + bias`, measured over `axes`.

    The scale and the bias broadcast to the input.
    """

    def expand(self, input: OutputSlot, scale: OutputSlot | None, bias: OutputSlot | None) -> OutputSlot | None:
        return self._expanded(input, scale, bias, centered=False)


def _normalize(
    kind: type[_OverAxesDescriptor],
    input: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    axes: Ints = -1,
    epsilon: float = 1e-5,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Normalize over some axes.

    The result is then multiplied by `scale`, and `bias` is added.

    Args:
        input: A floating-point or quantized tensor.
        scale, bias: Each broadcasts to the input's shape. By default they are 1 and 0.
        axes: One axis or several, which are measured together.
        epsilon: What is added to the variance or the mean square, under the root.
    """
    descriptor = kind(axes=as_ints("axes", axes), epsilon=epsilon, requantize=requantize)
    return apply(descriptor, input, scale, bias, name=name)


layer_normalization = builder_for(
    LayerNormalizationDescriptor, "layer_normalization", _normalize, "Bring values to mean 0 and variance 1."
)
rms_normalization = builder_for(
    RmsNormalizationDescriptor, "rms_normalization", _normalize, "Divide values by their root mean square."
)


def _channels(input: TensorInfo, layout: DataLayout) -> Dim:
    """Check that the input is real and has a channel axis, and return its size."""
    require_real("input", input)
    require(input.rank >= 2, "the input needs a batch axis and a channel axis; reshape it first")
    return input.shape[layout.channel_axis(input.rank)]


@layer_type()
class _PerItemDescriptor(RequantizingDescriptor):
    family = Family.NORMALIZATION
    traits = Trait.HAS_LAYOUT | Trait.TOLERATES_FLOAT16
    epsilon: float = 1e-5
    layout: DataLayout = DataLayout.NHWC

    def infer(self, input: TensorInfo, scale: TensorInfo | None = None, bias: TensorInfo | None = None) -> TensorInfo:
        channels = _channels(input, self.layout)
        for slot, info in (("scale", scale), ("bias", bias)):
            if info:
                require_real(slot, info)
                meaning = f"one value for each channel of the {self.layout} input, or else a scalar"
                require_shape(slot, info, (channels,) if info.rank else (), meaning)
        return self.result(input.shape, input)


@layer_type("InstanceNormalization")
class InstanceNormalizationDescriptor(_PerItemDescriptor):
    """`(input - mean) / sqrt(variance + epsilon) * scale + bias`, measured over each channel of each item.

    The scale and the bias are per channel, or scalars as Arm NN's gamma and beta are.
    """


@builder
def instance_normalization(
    input: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-5,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Bring each channel of each item to mean 0 and variance 1 over its spatial axes, then scale and shift it.

    Args:
        input: A tensor with a batch, C channels and any number of spatial axes.
        scale, bias: Each is [C] or a scalar. By default they are 1 and 0.
        epsilon: What is added to the variance, under the root.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = InstanceNormalizationDescriptor(epsilon=epsilon, layout=DataLayout(layout), requantize=requantize)
    return apply(descriptor, input, scale, bias, name=name)


@layer_type("GroupNormalization")
class GroupNormalizationDescriptor(_PerItemDescriptor):
    """InstanceNormalization with one mean and variance for each of `groups` runs of adjacent channels."""

    groups: int

    def infer(self, input: TensorInfo, scale: TensorInfo | None = None, bias: TensorInfo | None = None) -> TensorInfo:
        channels = _channels(input, self.layout)
        require(
            self.groups > 0 and not dims.differ(channels % self.groups, 0),
            f"{channels} channels do not make {self.groups} equal groups; choose a number that divides them",
        )
        return super().infer(input, scale, bias)


@builder
def group_normalization(
    input: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Bring each group of channels of each item to mean 0 and variance 1, then scale and shift each channel.

    Args:
        input: A tensor with a batch, C channels and any number of spatial axes.
        scale, bias: Each is [C] or a scalar. By default they are 1 and 0.
        groups: The number of runs of adjacent channels. It must divide C.
        epsilon: What is added to the variance, under the root.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = GroupNormalizationDescriptor(
        groups=groups, epsilon=epsilon, layout=DataLayout(layout), requantize=requantize
    )
    return apply(descriptor, input, scale, bias, name=name)


@layer_type("L2Normalization")
class L2NormalizationDescriptor(RequantizingDescriptor):
    """`input / sqrt(max(sum(input ** 2), epsilon))` along one axis. Zeros stay zeros, even with no epsilon."""

    family = Family.NORMALIZATION
    traits = Trait.ALONG_AXIS | Trait.TOLERATES_FLOAT16
    axis: int = -1
    epsilon: float = 1e-12

    def infer(self, input: TensorInfo) -> TensorInfo:
        require_real("input", input)
        axis_of(self.axis, input.rank)
        require(self.epsilon >= 0, f"epsilon is {self.epsilon}, but must not be negative")
        return self.result(input.shape, input)


@builder
def l2_normalization(
    input: Operand,
    axis: int = -1,
    *,
    epsilon: float = 1e-12,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Scale the vectors along an axis to length 1: `input / sqrt(max(sum(input ** 2), epsilon))`.

    Args:
        input: A floating-point or quantized tensor. Zeros stay zeros.
        axis: The axis that the vectors lie along.
        epsilon: The least squared length to divide by.
    """
    return apply(L2NormalizationDescriptor(axis=axis, epsilon=epsilon, requantize=requantize), input, name=name)


class NormalizationAlgorithmChannel(Choice):
    """Where the window of `local_response_normalization` lies."""

    ACROSS = auto()
    """The window runs over neighbouring channels."""
    WITHIN = auto()
    """The window runs over every spatial axis of one channel."""


@layer_type("Normalization")
class NormalizationDescriptor(RequantizingDescriptor):
    """Local response normalization: `input * (k + alpha * sum(input ** 2)) ** -beta`, summed over a window.

    The window reaches `(size - 1) // 2` back and `size // 2` forward, so a radius is a size of `2 * radius + 1`.
    As in Arm NN and TFLite, `alpha` is not divided by the size; ONNX's and PyTorch's is.
    """

    family = Family.NORMALIZATION
    traits = Trait.HAS_LAYOUT | Trait.TOLERATES_FLOAT16
    size: int
    alpha: float = 1.0
    beta: float = 0.5
    k: float = 1.0
    channel: NormalizationAlgorithmChannel = NormalizationAlgorithmChannel.ACROSS
    layout: DataLayout = DataLayout.NHWC

    def infer(self, input: TensorInfo) -> TensorInfo:
        _channels(input, self.layout)
        require(self.size > 0, f"the window's size is {self.size}, but must be at least 1")
        return self.result(input.shape, input)


@builder
def local_response_normalization(
    input: Operand,
    size: int,
    *,
    alpha: float = 1.0,
    beta: float = 0.5,
    k: float = 1.0,
    channel: NormalizationAlgorithmChannel | str = NormalizationAlgorithmChannel.ACROSS,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Divide each element by `(k + alpha * sum) ** beta`, where the sum is of the squares in a window around it.

    Args:
        input: A tensor with a batch, channels and any number of spatial axes.
        size: The window's whole width. It reaches `(size - 1) // 2` back and `size // 2` forward, so TFLite's radius is
            a size of `2 * radius + 1`.
        alpha: The factor of the sum. Divide the `alpha` of ONNX or PyTorch by `size` to get it.
        beta: The exponent.
        k: What is added to the scaled sum.
        channel: "across" for a window over neighbouring channels, or "within" for one over the spatial axes.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = NormalizationDescriptor(
        size=size,
        alpha=alpha,
        beta=beta,
        k=k,
        channel=NormalizationAlgorithmChannel(channel),
        layout=DataLayout(layout),
        requantize=requantize,
    )
    return apply(descriptor, input, name=name)
