"""Layers that rescale values by statistics, given or measured."""

from netwright.core import Operand, OutputSlot, Requantization, TensorInfo, layer_type, require
from netwright.layers.binary import add, divide, multiply, subtract
from netwright.layers.building import apply, builder
from netwright.layers.checks import axis_of, require_real, require_shape
from netwright.layers.reshaping import expand_dims
from netwright.layers.results import RequantizingDescriptor
from netwright.layers.unary import sqrt
from netwright.layers.windows import DataLayout

__all__ = ["BatchNormalizationDescriptor", "SoftmaxDescriptor", "batch_normalization", "softmax"]


@layer_type("BatchNormalization")
class BatchNormalizationDescriptor(RequantizingDescriptor):
    """`gamma * (input - mean) / sqrt(variance + epsilon) + beta`, with one of each per channel."""

    epsilon: float = 1e-5
    layout: DataLayout = DataLayout.NHWC

    def infer(
        self, input: TensorInfo, mean: TensorInfo, variance: TensorInfo, beta: TensorInfo, gamma: TensorInfo
    ) -> TensorInfo:
        require_real("input", input)
        require(input.rank >= 2, "the input needs a batch axis and a channel axis; reshape it first")
        channels = input.shape[self.layout.channel_axis(input.rank)]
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
    """Normalize each channel with stored statistics. As in Arm NN, the shift `beta` precedes the scale `gamma`."""
    descriptor = BatchNormalizationDescriptor(epsilon=epsilon, layout=DataLayout(layout), requantize=requantize)
    return apply(descriptor, input, mean, variance, beta, gamma, name=name)


@layer_type("Softmax")
class SoftmaxDescriptor(RequantizingDescriptor):
    """`exp(beta * input)`, divided by its sum along one axis."""

    axis: int = -1
    beta: float = 1.0

    def infer(self, input: TensorInfo) -> TensorInfo:
        require_real("input", input)
        axis_of(self.axis, input.rank)
        return self.result(input.shape, input)


@builder
def softmax(
    input: Operand,
    axis: int = -1,
    *,
    beta: float = 1.0,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Turn scores along `axis` into probabilities."""
    return apply(SoftmaxDescriptor(axis=axis, beta=beta, requantize=requantize), input, name=name)
