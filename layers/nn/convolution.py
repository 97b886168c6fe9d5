"""Declares the convolutions. Like every framework's, they are cross-correlations: the kernel is not flipped."""

import numpy as np

from netwright.core import (
    Counterpart,
    DataLayout,
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Requantization,
    Shape,
    TensorInfo,
    Trait,
    WeightedSum,
    dims,
    layer_type,
    require,
)
from netwright.core.types.layout import Permutation
from netwright.layers.builders import Ints, apply, builder, builder_for
from netwright.layers.checks import require_rank, require_real
from netwright.layers.nn.window import PaddingLike, WindowDescriptor, window_fields
from netwright.layers.tensor.reshape import expand_dims, squeeze, transpose

__all__ = [
    "Convolution1dDescriptor",
    "Convolution2dDescriptor",
    "Convolution3dDescriptor",
    "ConvolutionDescriptor",
    "DepthwiseConvolution2dDescriptor",
    "convolution1d",
    "convolution2d",
    "convolution3d",
    "depthwise_convolution2d",
]


def convolved_axes(
    window: WindowDescriptor, groups: int, input: TensorInfo, weights: TensorInfo
) -> tuple[Dim, Shape, tuple[int, ...], int]:
    """Check that the weights fit the input, and return the batch, its sizes, the kernel's and the output channels."""
    require_real("input", input)
    batch, sizes, channels = window.unpack_input(input)
    order = dims.format_shape(window.layout.pack("out channels", ["kernel..."], "in channels"))
    require_rank("weights", weights, input.rank, order)
    out_channels, kernel, group_channels = window.layout.unpack(_kernel_shape(weights))
    require(
        groups > 0 and out_channels % groups == 0,
        f"groups={groups} must be positive and divide the {out_channels} output channels",
    )
    if dims.differ(channels, group_channels * groups):
        raise InvalidArgumentError(
            f"the {window.layout} input {input} has {channels} channels, but the weights {weights} take "
            f"{group_channels * groups}; weights are {order}",
        )
    return batch, sizes, kernel, out_channels


@layer_type()
class ConvolutionDescriptor(WindowDescriptor):
    """The base of Convolution1d, 2d and 3d, but not of the depthwise one.

    Weights follow the layout: [out, *kernel, in / groups] or [out, in / groups, *kernel].
    """

    family = Family.CONVOLUTION
    traits = Trait.HAS_LAYOUT | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    groups: int = 1
    """How many runs the input and output channels form. Each run of outputs reads only its own inputs."""

    def infer(self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        batch, sizes, kernel, out_channels = convolved_axes(self, self.groups, input, weights)
        shape = self.layout.pack(batch, self.output_sizes(sizes, kernel), out_channels)
        return self.weighted_result(shape, input, weights, bias)

    @property
    def weighted_sum(self) -> WeightedSum:
        return self.convolution_sum(self.groups)

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart | None:
        found = super().commute(permutation)
        return found and found._replace(inputs=(0, 1))


@layer_type("Convolution1d")
class Convolution1dDescriptor(ConvolutionDescriptor):
    """A 1-D convolution. Weights are [O, W, I / groups] for NWC and [O, I / groups, W] for NCW."""

    spatial_rank = 1

    def expand(self, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None) -> OutputSlot | None:
        if weights.info.quantization:
            return None
        (axis,), options = self.layout.spatial_axes(3), self.fields_for_a_row()
        depthwise = self.groups > 1 and self.layout.unpack(weights.info.shape)[2] == 1
        _, row_axes, depth_axis = self.layout.unpack(range(4))
        order = (depth_axis, *row_axes, 0) if depthwise else range(4)
        # Fast backends pack constant weights, so these must stay constants.
        if weights.constant is None:
            kernels: Operand = transpose(expand_dims(weights, axis), order)
        else:
            kernels = np.expand_dims(weights.constant, axis).transpose(order)
        if depthwise:
            return squeeze(depthwise_convolution2d(expand_dims(input, axis), kernels, bias, **options), axis)
        return squeeze(convolution2d(expand_dims(input, axis), kernels, bias, groups=self.groups, **options), axis)


@layer_type("Convolution2d")
class Convolution2dDescriptor(ConvolutionDescriptor):
    """A 2-D convolution. Weights are [O, H, W, I / groups] for NHWC and [O, I / groups, H, W] for NCHW."""

    spatial_rank = 2


@layer_type("Convolution3d")
class Convolution3dDescriptor(ConvolutionDescriptor):
    """A 3-D convolution. Weights are [O, D, H, W, I / groups] for NDHWC and [O, I / groups, D, H, W] for NCDHW."""

    spatial_rank = 3


def _convolve(
    kind: type[ConvolutionDescriptor],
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
    """Convolve over the spatial axes. The kernel is not flipped.

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        weights: [O, *kernel, I / groups] for "NHWC", and [O, I / groups, *kernel] for "NCHW", where O counts the output
            channels and I the input's.
        bias: [O]. For a quantized input it is int32 or int64, with the input's scale times the weights'.
        strides: The window's step: one number, or one for each spatial axis.
        padding: "valid" for none, "same" or "same_lower" for `ceil(size / stride)` positions, one amount, one for each
            spatial axis, or a (before, after) pair for each.
        dilations: The distance between the window's elements: one number, or one for each spatial axis.
        groups: How many runs the input and output channels form. Each run of outputs reads only its own inputs.
        layout: "NHWC" has the channels last, and "NCHW" second.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((1, 32, 32, 3)))
        >>> L.convolution2d(x, np.ones((16, 5, 5, 3)), strides=2, padding="same").info.shape
        (1, 16, 16, 16)
    """
    window = window_fields(kind.spatial_rank, strides, padding, dilations, layout)
    return apply(kind(groups=groups, requantize=requantize, **window), input, weights, bias, name=name)


convolution1d = builder_for(Convolution1dDescriptor, "convolution1d", _convolve, "Convolve sequences with 1-D kernels.")
convolution2d = builder_for(Convolution2dDescriptor, "convolution2d", _convolve, "Convolve images with 2-D kernels.")
convolution3d = builder_for(Convolution3dDescriptor, "convolution3d", _convolve, "Convolve volumes with 3-D kernels.")


@layer_type("DepthwiseConvolution2d")
class DepthwiseConvolution2dDescriptor(WindowDescriptor):
    """Convolves each of I channels with M kernels. Weights are [1, H, W, I * M] in both layouts: channels last."""

    family = Family.CONVOLUTION
    traits = Trait.HAS_LAYOUT | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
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
        return self.weighted_result(shape, input, weights, bias)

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

    @property
    def weighted_sum(self) -> WeightedSum:
        return WeightedSum(output_axis=3, input_axis=None, channel_axis=self.layout.channel_axis(4))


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
    """Convolve each channel of images alone, with M kernels of its own.

    Args:
        input: [batch, H, W, I] for "NHWC", and [batch, I, H, W] for "NCHW".
        weights: [1, kernel height, kernel width, I * M] in both layouts. Unlike those of other convolutions, they end
            with the output channels. Output channel `i * M + m` reads input channel `i`. PyTorch's become these with
            `transpose(1, 2, 3, 0)`.
        bias: [I * M]. For a quantized input it is int32 or int64, with the input's scale times the weights'.
        strides: The window's step: one number, or one for each spatial axis.
        padding: "valid" for none, "same" or "same_lower" for `ceil(size / stride)` positions, one amount, one for each
            spatial axis, or a (before, after) pair for each.
        dilations: The distance between the window's elements: one number, or one for each spatial axis.
        layout: "NHWC" has the channels last, and "NCHW" second.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((1, 8, 32, 32)))
        >>> L.depthwise_convolution2d(x, np.ones((1, 3, 3, 8)), layout="NCHW").info.shape
        (1, 8, 30, 30)
    """
    window = window_fields(2, strides, padding, dilations, layout)
    descriptor = DepthwiseConvolution2dDescriptor(requantize=requantize, **window)
    return apply(descriptor, input, weights, bias, name=name)


def _kernel_shape(weights: TensorInfo) -> tuple[int, ...]:
    if not weights.is_static or weights.size == 0:
        raise InvalidArgumentError(f"the weights {weights} must have a fixed shape that is not empty")
    return weights.static_shape
