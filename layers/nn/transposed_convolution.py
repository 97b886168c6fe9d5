"""Layers that run a window backwards: each input position adds a block to the output, and blocks overlap."""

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
    """Input position `i` adds its product with kernel position `k` at `i * stride + k * dilation - before`.

    Weights are [out, *kernel, in / groups] or [out, in / groups, *kernel]. Padding crops the result.
    "same" gives `size * stride` outputs, or `output_shape`, and shares the cropping between both ends.
    """

    family = Family.CONVOLUTION
    traits = Trait.HAS_LAYOUT | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    parameter_inputs = ("output_shape",)
    groups: int = 1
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
            not any(isinstance(count, int) and count < 0 for count in counts),
            f"the output would have the sizes {dims.format_shape(counts)}; use less padding or a larger output_shape",
        )
        return self.weighted_result(self.layout.pack(batch, counts, channels), input, weights, bias)

    def cropped_before(self, sizes: Sequence[int], kernel: Sequence[int], counts: Sequence[int]) -> list[int]:
        """How many positions each axis loses at its start, for an input of `sizes` and an output of `counts`."""
        if not isinstance(self.padding, AutoPadding):
            return [before for before, _ in self.padding]
        uncropped: Any = self._uncropped(sizes, kernel)
        odd_first = self.padding is AutoPadding.SAME_LOWER
        return [(max(full - count, 0) + odd_first) // 2 for full, count in zip(uncropped, counts, strict=True)]

    def _uncropped(self, sizes: Sequence[Dim], kernel: Sequence[int]) -> Shape:
        geometry = zip(sizes, self.strides, self.spans(kernel), self.output_padding, strict=True)
        return tuple((size - 1) * stride + span + extra for size, stride, span, extra in geometry)

    def _spatial_part(self, shape: Shape, batch: Dim, channels: int) -> Shape:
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
    """Upsample with weights [O, *kernel, I / groups] (NHWC) or [O, I / groups, *kernel] (NCHW), and add bias [O].

    `padding` crops the result. `output_shape` is the spatial sizes or the whole shape, and may be computed.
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


transpose_convolution1d = builder_for(TransposeConvolution1dDescriptor, "transpose_convolution1d", _transpose_convolve)
transpose_convolution2d = builder_for(TransposeConvolution2dDescriptor, "transpose_convolution2d", _transpose_convolve)
transpose_convolution3d = builder_for(TransposeConvolution3dDescriptor, "transpose_convolution3d", _transpose_convolve)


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
    """Add blocks [batch, channels * block size, blocks] into an image of `image_shape`, like PyTorch's `fold`."""
    image_shape = index_operand(image_shape)
    info = image_shape.info if isinstance(image_shape, OutputSlot) else as_const_tensor(image_shape).info
    window = window_fields(len(vector_of("image_shape", info)), strides, padding, dilations, layout)
    descriptor = Col2ImDescriptor(requantize=requantize, **window)
    return apply(descriptor, input, image_shape, index_operand(block_shape), name=name)
