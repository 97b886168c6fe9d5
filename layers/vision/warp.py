"""Declares the layers that read an image at positions which are themselves data."""

from collections.abc import Iterable
from enum import auto

from netwright.core import (
    BaseDescriptor,
    Choice,
    Counterpart,
    DataLayout,
    Family,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    WeightedSum,
    dims,
    layer_type,
    require,
)
from netwright.core.types.layout import Permutation
from netwright.layers.builders import Ints, apply, as_ints, builder, index_operand
from netwright.layers.checks import require_float, require_real, require_shape, vector_of
from netwright.layers.nn.convolution import convolved_axes
from netwright.layers.nn.window import AnyRankWindowDescriptor, PaddingLike, spatial_rank_of, window_fields
from netwright.layers.requantization import RequantizingDescriptor
from netwright.layers.vision.interpolation import ResizeMethod

__all__ = [
    "AffineGridDescriptor",
    "DeformableConvolutionDescriptor",
    "GridPadding",
    "GridSampleDescriptor",
    "affine_grid",
    "deformable_convolution",
    "grid_sample",
]


class GridPadding(Choice):
    """What `grid_sample` reads outside the image."""

    ZEROS = auto()
    """Zeros."""
    BORDER = auto()
    """The nearest pixel of the edge."""
    REFLECTION = auto()
    """The image, mirrored at its edges."""


@layer_type("GridSample")
class GridSampleDescriptor(RequantizingDescriptor):
    """Reads the input at the points of a grid [batch, *sizes, axes], last spatial axis first, from -1 to 1."""

    family = Family.MOVEMENT
    traits = Trait.HAS_LAYOUT
    position_inputs = ("grid",)
    method: ResizeMethod = ResizeMethod.BILINEAR
    padding: GridPadding = GridPadding.ZEROS
    align_corners: bool = False
    """Whether -1 and 1 are the centres of the outermost pixels, rather than their outer edges."""
    layout: DataLayout = DataLayout.NHWC

    def infer(self, input: TensorInfo, grid: TensorInfo) -> TensorInfo:
        if self.method is not ResizeMethod.NEAREST:
            require_real("input", input)
        require_real("grid", grid)
        require(input.rank > 2, f"the input is {input}, but needs a batch, channels and spatial axes")
        batch, sizes, channels = self.layout.unpack(input.shape)
        require(0 not in sizes, f"the input {input} has no pixel to read")
        counts = grid.shape[1:-1] if grid.rank == input.rank else sizes
        require_shape("grid", grid, (batch, *counts, len(sizes)), "a point for each output position")
        return self.result(self.layout.pack(batch, counts, channels), input, keeps_range=True)


@builder
def grid_sample(
    input: Operand,
    grid: Operand,
    *,
    method: ResizeMethod | str = ResizeMethod.BILINEAR,
    padding: GridPadding | str = GridPadding.ZEROS,
    align_corners: bool = False,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Read images at the points of a grid, like PyTorch's `grid_sample`. The output has the grid's spatial sizes.

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        grid: [batch, H, W, 2] in both layouts, with points (x, y) that run from -1 to 1 over the image. For other ranks
            too, a point starts with the last spatial axis.
        method: "nearest", "bilinear" or "cubic".
        padding: What lies outside the image: "zeros", "border" or "reflection".
        align_corners: -1 and 1 are the centres of the outermost pixels, rather than their outer edges.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = GridSampleDescriptor(
        method=ResizeMethod(method),
        padding=GridPadding(padding),
        align_corners=align_corners,
        layout=DataLayout(layout),
        requantize=requantize,
    )
    return apply(descriptor, input, grid, name=name)


@layer_type("AffineGrid")
class AffineGridDescriptor(BaseDescriptor):
    """A grid for GridSample: evenly spaced points, mapped by one matrix [axes, axes + 1] for each image."""

    family = Family.MOVEMENT
    align_corners: bool = False
    """Whether -1 and 1 are the centres of the outermost pixels, rather than their outer edges."""

    def infer(self, matrices: TensorInfo, size: TensorInfo) -> TensorInfo:
        require_float("matrices", matrices)
        counts = vector_of("size", size)
        require(counts and matrices.rank, "it needs a batch of matrices, and a size for each spatial axis")
        batch = matrices.shape[0]
        require_shape("matrices", matrices, (batch, len(counts), len(counts) + 1), "a row for each spatial axis")
        return matrices.with_shape((batch, *counts, len(counts)))


@builder
def affine_grid(
    matrices: Operand, size: Operand | Iterable[int], *, align_corners: bool = False, name: str | None = None
) -> OutputSlot:
    """Make the grid [batch, H, W, 2] with which `grid_sample` applies an affine map to each image.

    Args:
        matrices: [batch, 2, 3], which map an output point (x, y, 1) to the input. Volumes take [batch, 3, 4].
        size: The output's spatial sizes, such as (H, W), as a list or a slot.
        align_corners: -1 and 1 are the centres of the outermost pixels, rather than their outer edges.
    """
    counts = size if isinstance(size, OutputSlot) else index_operand(as_ints("size", size))  # type: ignore[arg-type]
    return apply(AffineGridDescriptor(align_corners=align_corners), matrices, counts, name=name)


@layer_type("DeformableConvolution")
class DeformableConvolutionDescriptor(AnyRankWindowDescriptor):
    """A convolution whose taps are moved by `offsets`, read with linear interpolation, and scaled by `mask`.

    Both have the output's sizes and layout. The channels of `offsets` count offset groups, then kernel
    positions, then spatial axes; those of `mask` count the first two.
    """

    family = Family.CONVOLUTION
    traits = Trait.HAS_LAYOUT
    position_inputs = ("offsets",)
    groups: int = 1
    """How many runs the input and output channels form. Each run of outputs reads only its own inputs."""
    offset_groups: int = 1
    """How many runs of input channels have offsets and a mask of their own."""

    def infer(
        self,
        input: TensorInfo,
        weights: TensorInfo,
        offsets: TensorInfo,
        bias: TensorInfo | None = None,
        mask: TensorInfo | None = None,
    ) -> TensorInfo:
        batch, sizes, kernel, out_channels = convolved_axes(self, self.groups, input, weights)
        _, _, channels = self.unpack_input(input)
        require(
            self.offset_groups > 0 and not dims.differ(channels % self.offset_groups, 0),
            f"offset_groups={self.offset_groups} must be positive and divide the {channels} input channels",
        )
        counts, taps = self.output_sizes(sizes, kernel), self.offset_groups * dims.product(kernel)
        for slot, info, each in (("offsets", offsets, len(kernel)), ("mask", mask, 1)):
            require_real(slot, info)
            require_shape(slot, info, self.layout.pack(batch, counts, taps * each), f"{each} for each tap")
        return self.weighted_result(self.layout.pack(batch, counts, out_channels), input, weights, bias)

    @property
    def weighted_sum(self) -> WeightedSum:
        return self.convolution_sum(self.groups)

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart | None:
        found = super().commute(permutation)
        return found and found._replace(inputs=(0, 1, 2, 4))  # all but the bias


@builder
def deformable_convolution(
    input: OutputSlot,
    weights: Operand,
    offsets: Operand,
    bias: Operand | None = None,
    mask: Operand | None = None,
    *,
    strides: Ints = 1,
    padding: PaddingLike = "valid",
    dilations: Ints = 1,
    groups: int = 1,
    offset_groups: int = 1,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Convolve over any number of spatial axes, reading each kernel position at an offset, by linear interpolation.

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        weights: [O, *kernel, I / groups] for "NHWC", and [O, I / groups, *kernel] for "NCHW".
        offsets: Distances in pixels, with the output's batch, sizes and layout. Its channels count the offset groups,
            then the kernel positions, then the spatial axes, as in (y, x).
        bias: [O].
        mask: A factor for each value that is read. It is like `offsets`, with one channel for each offset group and
            kernel position. By default, ones.
        strides: The window's step: one number, or one for each spatial axis.
        padding: "valid" for none, "same" or "same_lower" for `ceil(size / stride)` positions, one amount, one for each
            spatial axis, or a (before, after) pair for each.
        dilations: The distance between the window's elements: one number, or one for each spatial axis.
        groups: How many runs the input and output channels form. Each run of outputs reads only its own inputs.
        offset_groups: How many runs of input channels have offsets and a mask of their own.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    window = window_fields(spatial_rank_of(input), strides, padding, dilations, layout)
    descriptor = DeformableConvolutionDescriptor(
        groups=groups, offset_groups=offset_groups, requantize=requantize, **window
    )
    return apply(descriptor, input, weights, offsets, bias, mask, name=name)
