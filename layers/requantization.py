"""Works out the data type and quantization of what a layer computes."""

import numpy as np

from netwright.core import (
    Array,
    BaseDescriptor,
    DataType,
    Dim,
    InvalidArgumentError,
    Requantization,
    Rounding,
    Shape,
    TensorInfo,
    layer_type,
    require,
)
from netwright.layers.checks import require_per_tensor, require_same_type, require_shape

__all__ = ["RequantizingDescriptor"]

# LiteRT's bound on a bias scale's error, in steps of the output.
_BIAS_SCALE_TOLERANCE = 0.02


@layer_type()
class RequantizingDescriptor(BaseDescriptor):
    """The base of layers that compute new numbers, and so must be told how to quantize them if their input is."""

    requantize: Requantization | None = None
    """The output's scale, type and rounding, for a quantized input."""

    def result(self, shape: Shape, input: TensorInfo, *, keeps_range: bool = False) -> TensorInfo:
        """The output's type. With `keeps_range`, the input's quantization serves unless another is given."""
        if input.quantization is None:
            if self.requantize:
                raise InvalidArgumentError(f"the input is {input}, which is not quantized; leave out `requantize`")
            return TensorInfo(shape, input.data_type)
        require_per_tensor("input", input)
        if self.requantize:
            return TensorInfo(shape, self.requantize.data_type or input.data_type, self.requantize.quantization)
        require(
            keeps_range,
            "the input is quantized, so the output needs a scale too; pass "
            "requantize=Requantization(Quantization(scale, zero_point))",
        )
        return input.with_shape(shape)

    def weighted_result(
        self, shape: Shape, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None
    ) -> TensorInfo:
        """The output's type for a `weighted_sum`, once the bias and any scales are seen to fit the weights."""
        if self.weighted_sum is None:
            raise InvalidArgumentError(f"{type(self).__name__} must declare `weighted_sum` to use `weighted_result`")
        channel_axis = self.weighted_sum.output_axis % weights.rank
        channels: Dim = weights.shape[channel_axis]
        require_shape("bias", bias, (channels,), "one value for each output channel")
        if not (input.quantization and weights.quantization):
            require_same_type(input, weights, bias)
            return self.result(shape, input)
        require(
            weights.quantization.axis in (None, channel_axis),
            f"the weights' scales must be on axis {channel_axis}, the output channels",
        )
        output = self.result(shape, input)
        if bias:
            _check_bias(bias, input.quantization.scale * np.array(weights.quantization.scales), output)
        return output


def _check_bias(bias: TensorInfo, scales: Array, output: TensorInfo) -> None:
    """Refuse a quantized bias that cannot be added straight to integer sums, whose steps are `scales`."""
    assert output.quantization
    given = bias.quantization
    if bias.data_type not in (DataType.INT32, DataType.INT64) or given is None or any(given.zero_points):
        raise InvalidArgumentError(f"'bias' is {bias}, but must be int32 or int64, quantized with zero point 0")
    error = np.abs(np.array(given.scales) - scales) / min(output.quantization.scales)
    require(
        np.all(error <= _BIAS_SCALE_TOLERANCE),
        f"the bias has scale {given.scales[0]:.7g}, but must have the input's times the weights', {scales[0]:.7g}",
    )


def rounding_of(descriptor: BaseDescriptor) -> Rounding:
    """How a layer rounds to stored integers: as its `requantize` says, or else with ties away from zero."""
    requantize = descriptor.requantize if isinstance(descriptor, RequantizingDescriptor) else None
    return requantize.rounding if requantize else Rounding.HALF_AWAY
