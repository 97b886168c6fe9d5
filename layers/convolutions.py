"""Convolutions. Like every framework's, they are cross-correlations: the kernel is not flipped."""

from netwright.core import (
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    dims,
    layer_type,
    require,
)
from netwright.layers.building import Ints, apply, as_ints, builder
from netwright.layers.checks import require_rank, require_real
from netwright.layers.reshaping import transpose
from netwright.layers.windows import DataLayout, PaddingLike, WindowDescriptor, as_padding

__all__ = [
    "Convolution2dDescriptor",
    "ConvolutionDescriptor",
    "DepthwiseConvolution2dDescriptor",
    "convolution2d",
    "depthwise_convolution2d",
]


@layer_type()
class ConvolutionDescriptor(WindowDescriptor):
    """Weights follow the layout: [out, *kernel, in / groups] or [out, in / groups, *kernel]."""

    groups: int = 1

    def infer(self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        require_real("input", input)
        batch, sizes, channels = self.unpack_input(input)
        order = dims.format_shape(self.layout.pack("out channels", ["kernel..."], "in channels"))
        require_rank("weights", weights, input.rank, order)
        out_channels, kernel, group_channels = self.layout.unpack(_kernel_shape(weights))
        require(
            self.groups > 0 and out_channels % self.groups == 0,
            f"groups={self.groups} must be positive and divide the {out_channels} output channels",
        )
        if dims.differ(channels, group_channels * self.groups):
            raise InvalidArgumentError(
                f"the {self.layout} input {input} has {channels} channels, but the weights {weights} take "
                f"{group_channels * self.groups}; weights are {order}",
            )
        shape = self.layout.pack(batch, self.output_sizes(sizes, kernel), out_channels)
        return self.weighted_result(shape, input, weights, bias, channel_axis=0)


@layer_type("Convolution2d")
class Convolution2dDescriptor(ConvolutionDescriptor):
    """A 2-D convolution. Weights are [O, H, W, I / groups] for NHWC and [O, I / groups, H, W] for NCHW."""

    spatial_rank = 2


@builder
def convolution2d(
    input: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    strides: Ints = 1,
    padding: PaddingLike = "valid",
    dilations: Ints = 1,
    groups: int = 1,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Convolve with weights [O, H, W, I / groups] (NHWC) or [O, I / groups, H, W] (NCHW), and add bias [O]."""
    descriptor = Convolution2dDescriptor(
        strides=as_ints("strides", strides, 2),
        padding=as_padding(padding, 2),
        dilations=as_ints("dilations", dilations, 2),
        groups=groups,
        layout=DataLayout(layout),
        requantize=requantize,
    )
    return apply(descriptor, input, weights, bias, name=name)


@layer_type("DepthwiseConvolution2d")
class DepthwiseConvolution2dDescriptor(WindowDescriptor):
    """Each of I channels is convolved with M kernels. Weights are [1, H, W, I * M] in both layouts."""

    spatial_rank = 2

    def infer(self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        require_real("input", input)
        batch, sizes, channels = self.unpack_input(input)
        order = "[1, height, width, channels * multiplier]"
        require_rank("weights", weights, 4, order)
        one, *kernel, out_channels = _kernel_shape(weights)
        if one != 1 or (isinstance(channels, int) and (not channels or out_channels % channels)):
            raise InvalidArgumentError(f"the weights {weights} must be {order}, for an input of {channels} channels")
        shape = self.layout.pack(batch, self.output_sizes(sizes, kernel), out_channels)
        return self.weighted_result(shape, input, weights, bias, channel_axis=3)

    def expand(self, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None) -> OutputSlot | None:
        _, _, channels = self.unpack_input(input.info)
        if not isinstance(channels, int):
            return None
        return convolution2d(
            input,
            transpose(weights, self.layout.pack(3, (1, 2), 0)),
            bias,
            strides=self.strides,
            padding=self.padding,
            dilations=self.dilations,
            groups=channels,
            layout=self.layout,
            requantize=self.requantize,
        )


@builder
def depthwise_convolution2d(
    input: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    strides: Ints = 1,
    padding: PaddingLike = "valid",
    dilations: Ints = 1,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Convolve each channel alone. Weights are [1, H, W, I * M]; output channel `i * M + m` reads input `i`."""
    descriptor = DepthwiseConvolution2dDescriptor(
        strides=as_ints("strides", strides, 2),
        padding=as_padding(padding, 2),
        dilations=as_ints("dilations", dilations, 2),
        layout=DataLayout(layout),
        requantize=requantize,
    )
    return apply(descriptor, input, weights, bias, name=name)


def _kernel_shape(weights: TensorInfo) -> tuple[int, ...]:
    if not weights.is_static or weights.size == 0:
        raise InvalidArgumentError(f"the weights {weights} must have a fixed shape that is not empty")
    return weights.static_shape
