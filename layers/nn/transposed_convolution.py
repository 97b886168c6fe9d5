"""Declares the layers that run a window backwards: each input position adds a block to the output."""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from netwright.core import (
    Counterpart,
    DataLayout,
    Dim,
    DimLike,
    Family,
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
from netwright.core.types.layout import Permutation, permuted
from netwright.core.types.tensor import as_const_tensor
from netwright.layers.builders import Ints, apply, as_ints, as_sizes, builder, builder_for, index_operand
from netwright.layers.checks import require_numeric, require_rank, vector_of
from netwright.layers.nn.convolution import convolved_axes
from netwright.layers.nn.window import (
    AnyRankWindowDescriptor,
    AutoPadding,
    PaddingLike,
    S,
    WindowDescriptor,
    on_each_axis,
    window_fields,
)

__all__ = [
    "Col2ImDescriptor",
    "TransposeConvolution1dDescriptor",
    "TransposeConvolution2dDescriptor",
    "TransposeConvolution3dDescriptor",
    "TransposeConvolutionDescriptor",
    "col2im",
    "transpose_convolution1d",
    "transpose_convolution2d",
    "transpose_convolution3d",
]


@layer_type()
class TransposeConvolutionDescriptor(WindowDescriptor):
    """The base of TransposeConvolution1d, 2d and 3d.

    Input position `i` adds its product with kernel position `k` at `i * stride + k * dilation - before`. Weights are
    [out, *kernel, in / groups] or [out, in / groups, *kernel]. Padding crops the result. "same" gives `size * stride`
    outputs, or `output_shape`, and shares the cropping between both ends.
    """

    family = Family.CONVOLUTION
    traits = Trait.HAS_LAYOUT | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    parameter_inputs = ("output_shape",)
    groups: int = 1
    """How many runs the input and output channels form. Each run of outputs reads only its own inputs."""
    output_padding: tuple[int, ...] = attrs.field(default=on_each_axis(0))
    """Further positions at the end of each axis."""
    output_shape: tuple[Dim, ...] | None = None
    """The output's spatial sizes, or its whole shape. With numbers for padding, only the ends move to fit it."""

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        require(
            len(self.output_padding) == self.spatial_rank and min(self.output_padding) >= 0,
            f"output_padding must be {self.spatial_rank} integers from 0 up, not {self.output_padding}",
        )

    def infer(
        self,
        input: TensorInfo,
        weights: TensorInfo,
        bias: TensorInfo | None = None,
        output_shape: TensorInfo | None = None,
    ) -> TensorInfo:
        batch, sizes, kernel, channels = convolved_axes(self, self.groups, input, weights)
        require(self.output_shape is None or not output_shape, "give output_shape as a parameter or an input, not both")
        wanted = vector_of("output_shape", output_shape) if output_shape else self.output_shape
        if wanted is not None:
            counts = self._spatial_part(wanted, batch, channels)
        elif isinstance(self.padding, AutoPadding):
            counts = tuple(size * stride for size, stride in zip(sizes, self.strides, strict=True))
        else:
            counts = tuple(n - sum(pad) for n, pad in zip(self._uncropped(sizes, kernel), self.padding, strict=True))
        require(
            not any(map(dims.is_negative, counts)),
            f"the output would have the sizes {dims.format_shape(counts)}; use less padding or a larger output_shape",
        )
        return self.weighted_result(self.layout.pack(batch, counts, channels), input, weights, bias)

    def cropped_before(self, sizes: Sequence[S], kernel: Sequence[int], counts: Sequence[S]) -> list[S]:
        """How many positions each axis loses at its start, for an input of `sizes` and an output of `counts`."""
        if not isinstance(self.padding, AutoPadding):
            return [before for before, _ in self.padding]
        uncropped: Any = self._uncropped(sizes, kernel)
        odd_first = self.padding is AutoPadding.SAME_LOWER
        lost: Any = [dims.maximum(full - count, 0) for full, count in zip(uncropped, counts, strict=True)]
        return [(each + odd_first) // 2 for each in lost]

    def _uncropped(self, sizes: Sequence[Dim], kernel: Sequence[int]) -> Shape:
        geometry = zip(sizes, self.strides, self.spans(kernel), self.output_padding, strict=True)
        return tuple((size - 1) * stride + span + extra for size, stride, span, extra in geometry)

    def _spatial_part(self, shape: Shape, batch: Dim, channels: int) -> Shape:
        """The spatial sizes in an `output_shape`, which may be a whole shape."""
        if len(shape) == self.spatial_rank:
            return shape
        problem = (
            f"output_shape is {dims.format_shape(shape)}, but must be {self.spatial_rank} sizes, or a whole "
            f"{self.layout} shape with a batch of {batch} and {channels} channels"
        )
        require(len(shape) == self.spatial_rank + 2, problem)
        _, sizes, _ = self.layout.unpack(shape)
        require(not dims.shapes_differ(shape, self.layout.pack(batch, sizes, channels)), problem)
        return sizes

    @property
    def weighted_sum(self) -> WeightedSum:
        return self.convolution_sum(self.groups)

    def multiply_adds(self, input: TensorInfo, weights: TensorInfo, *_: TensorInfo | None) -> Dim:
        batch, sizes, _channels = self.layout.unpack(input.shape)
        return batch * dims.product(sizes) * weights.size

    def commute(self, permutation: Permutation, *inputs: TensorInfo | None) -> Counterpart | None:
        if (found := super().commute(permutation)) is None:
            return None
        shape, computed, rank = self.output_shape, inputs[3], len(permutation)
        shape = permuted(shape, permutation) if shape and len(shape) == rank else shape
        lists = [3] if computed and computed.shape == (rank,) else []
        return Counterpart(found.descriptor.with_changes(output_shape=shape), (0, 1), lists=lists)


@layer_type("TransposeConvolution1d")
class TransposeConvolution1dDescriptor(TransposeConvolutionDescriptor):
    """A transposed 1-D convolution. Weights are [O, W, I / groups] for NWC and [O, I / groups, W] for NCW."""

    spatial_rank = 1


@layer_type("TransposeConvolution2d")
class TransposeConvolution2dDescriptor(TransposeConvolutionDescriptor):
    """A transposed 2-D convolution. Weights are [O, H, W, I / groups] for NHWC and [O, I / groups, H, W] for NCHW."""

    spatial_rank = 2


@layer_type("TransposeConvolution3d")
class TransposeConvolution3dDescriptor(TransposeConvolutionDescriptor):
    """A transposed 3-D convolution. Weights are [O, D, H, W, I / groups] or [O, I / groups, D, H, W]."""

    spatial_rank = 3


def _transpose_convolve(
    kind: type[TransposeConvolutionDescriptor],
    input: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    strides: Ints = 1,
    padding: PaddingLike = "valid",
    dilations: Ints = 1,
    groups: int = 1,
    output_padding: Ints = 0,
    output_shape: Iterable[DimLike] | OutputSlot | None = None,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Run a convolution backwards.

    Each input position adds its product with the kernel to the output. An axis gets the size
    `(size - 1) * stride + (kernel - 1) * dilation + 1 + output_padding`, less its padding.

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        weights: [O, *kernel, I / groups] for "NHWC", and [O, I / groups, *kernel] for "NCHW", where O counts the output
            channels and I the input's. PyTorch's start with I: for one group, swap their first two axes.
        bias: [O]. For a quantized input it is int32 or int64, with the input's scale times the weights'.
        strides: How far apart neighbouring inputs land in the output: one number, or one for each spatial axis.
        padding: What to crop from the result: "valid" for nothing, one amount, one for each spatial axis, or a (before,
            after) pair for each. "same" and "same_lower" give `size * stride` outputs.
        dilations: The distance between the kernel's elements: one number, or one for each spatial axis.
        groups: How many runs the input and output channels form. Each run of outputs reads only its own inputs.
        output_padding: Further positions at the end of each spatial axis.
        output_shape: The output's spatial sizes or its whole shape, in place of those above. It may be a slot.
        layout: "NHWC" has the channels last, and "NCHW" second.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((1, 8, 8, 16)))
        >>> L.transpose_convolution2d(x, np.ones((3, 4, 4, 16)), strides=2, padding=1).info.shape
        (1, 16, 16, 3)
    """
    computed = output_shape if isinstance(output_shape, OutputSlot) else None
    descriptor = kind(
        groups=groups,
        output_padding=as_ints("output_padding", output_padding, kind.spatial_rank),
        output_shape=None if isinstance(output_shape, OutputSlot | None) else as_sizes("output_shape", output_shape),
        requantize=requantize,
        **window_fields(kind.spatial_rank, strides, padding, dilations, layout),
    )
    return apply(descriptor, input, weights, bias, computed, name=name)


_UPSAMPLE = "Upsample with a transposed convolution, which runs a convolution backwards."
transpose_convolution1d, transpose_convolution2d, transpose_convolution3d = (
    builder_for(kind, f"transpose_convolution{kind.spatial_rank}d", _transpose_convolve, _UPSAMPLE)
    for kind in (TransposeConvolution1dDescriptor, TransposeConvolution2dDescriptor, TransposeConvolution3dDescriptor)
)


@layer_type("Col2Im")
class Col2ImDescriptor(AnyRankWindowDescriptor):
    """Adds blocks [batch, channels * block size, blocks] into an image, each where a window would have read it."""

    family = Family.MOVEMENT

    def infer(self, input: TensorInfo, image_shape: TensorInfo, block_shape: TensorInfo) -> TensorInfo:
        require_numeric("input", input)
        require_rank("input", input, 3, "[batch, channels * block size, blocks]")
        sizes, block = vector_of("image_shape", image_shape), vector_of("block_shape", block_shape)
        require(len(sizes) == len(block) == self.spatial_rank, f"both shapes must have {self.spatial_rank} sizes")
        batch, rows, blocks = input.shape
        if len(known := tuple(size for size in block if isinstance(size, int))) == len(block):
            self.require_positive("block_shape", known)
            counts, block_size = self.output_sizes(sizes, known), dims.product(known)
            require(
                not dims.differ(blocks, dims.product(counts)) and not dims.differ(rows % block_size, 0),
                f"the input {input} must hold {dims.product(counts)} blocks, each a multiple of {block_size} long",
            )
        return self.result(self.layout.pack(batch, sizes, rows // dims.product(block)), input)


@builder
def col2im(
    input: Operand,
    image_shape: Operand,
    block_shape: Operand,
    *,
    strides: Ints = 1,
    padding: PaddingLike = "valid",
    dilations: Ints = 1,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Add blocks into an image, each where a sliding window would have read it, like PyTorch's `fold`.

    Args:
        input: [batch, channels * block size, blocks] in both layouts, with the elements of each channel together.
        image_shape: The output's spatial sizes, as a list or a slot.
        block_shape: A block's size along each spatial axis, as a list or a slot.
        strides: The window's step: one number, or one for each spatial axis.
        padding: "valid" for none, "same" or "same_lower" for `ceil(size / stride)` positions, one amount, one for each
            spatial axis, or a (before, after) pair for each.
        dilations: The distance between the window's elements: one number, or one for each spatial axis.
        layout: "NHWC" puts the output's channels last, and "NCHW" second.
    """
    sizes: Any = index_operand(image_shape)
    info = sizes.info if isinstance(sizes, OutputSlot) else as_const_tensor(sizes).info
    window = window_fields(len(vector_of("image_shape", info)), strides, padding, dilations, layout)
    descriptor = Col2ImDescriptor(requantize=requantize, **window)
    return apply(descriptor, input, sizes, index_operand(block_shape), name=name)
