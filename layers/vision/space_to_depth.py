"""Declares the layers that move blocks of elements between the spatial axes, the channels and the batch."""

from collections.abc import Iterable
from enum import auto
from typing import NamedTuple

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    Choice,
    DataLayout,
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Shape,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import Ints, apply, as_ints, builder, builder_for
from netwright.layers.checks import axis_of, require_per_tensor, require_rank, with_sizes
from netwright.layers.nn.window import Pads
from netwright.layers.tensor.pad import pad
from netwright.layers.tensor.reshape import reshape, transpose

__all__ = [
    "BatchToSpaceNdDescriptor",
    "BlockOrder",
    "ChannelShuffleDescriptor",
    "DepthToSpaceDescriptor",
    "SpaceToBatchNdDescriptor",
    "SpaceToDepthDescriptor",
    "batch_to_space_nd",
    "channel_shuffle",
    "depth_to_space",
    "space_to_batch_nd",
    "space_to_depth",
]

Groups = list[list[str]]
"""For each axis, the names of the factors that make it up, outermost first."""


class Regrouping(NamedTuple):
    """Add `pads`, reshape to `factors`, transpose by `permutation`, reshape to `shape`, and remove `crops`."""

    factors: Shape
    permutation: tuple[int, ...]
    shape: Shape
    pads: Pads = ()
    crops: Pads = ()


def _regrouping(shape: Shape, before: Groups, after: Groups, blocks: dict[str, int]) -> Regrouping:
    """Find the steps that turn the axes `before` into the axes `after`.

    `blocks` gives the size of all factors but one on each axis. For SpaceToDepth, [n] [h y] [w x] [c] become [n] [h]
    [w] [y x c], and `blocks` has y and x.
    """
    sizes: dict[str, Dim] = {}
    for axis, (size, group) in enumerate(zip(shape, before, strict=True)):
        block = dims.product(blocks.get(factor, 1) for factor in group)
        require(not dims.differ(size % block, 0), f"axis {axis} has size {size}, which is not a multiple of {block}")
        sizes |= {factor: blocks.get(factor, size // block) for factor in group}
    permutation = tuple(list(sizes).index(factor) for group in after for factor in group)
    return Regrouping(tuple(sizes.values()), permutation, tuple(dims.product(map(sizes.__getitem__, g)) for g in after))


def _grown(shape: Shape, pairs: Pads, sign: int) -> Shape:
    """Add the pairs to the sizes, or with a `sign` of -1 take them away."""
    return with_sizes(shape, {axis: shape[axis] + sign * sum(pair) for axis, pair in enumerate(pairs)})


@layer_type()
class RegroupingDescriptor(BaseDescriptor):
    """Splits axes into factors, and joins those in another order."""

    family = Family.MOVEMENT

    def regrouping(self, input: TensorInfo) -> Regrouping:
        """The reshapes and the transpose that do the layer's work on this input."""
        raise InvalidArgumentError(f"{type(self).__name__} must define `regrouping`")

    def infer(self, input: TensorInfo) -> TensorInfo:
        require_per_tensor("input", input)
        steps = self.regrouping(input)
        return input.with_shape(_grown(steps.shape, steps.crops, -1))

    def expand(self, input: OutputSlot) -> OutputSlot | None:
        steps = self.regrouping(input.info)
        if UNKNOWN in steps.factors:
            return None
        padded = pad(input, steps.pads) if steps.pads else input
        moved = reshape(transpose(reshape(padded, steps.factors), steps.permutation), steps.shape)
        return pad(moved, [(-before, -after) for before, after in steps.crops]) if steps.crops else moved


class BlockOrder(Choice):
    """Where the position `(y, x)` in a block and the channel `c` lie in the deeper tensor's channels."""

    DCR = auto()
    """At `(y * block_size + x) * channels + c`, as in Arm NN and TFLite."""
    CRD = auto()
    """At `(c * block_size + y) * block_size + x`, as in PyTorch's pixel shuffle."""


@layer_type()
class _DepthDescriptor(RegroupingDescriptor):
    traits = Trait.REARRANGES | Trait.HAS_LAYOUT

    block_size: int
    order: BlockOrder = BlockOrder.DCR
    """How a block's elements are ordered among the channels."""
    layout: DataLayout = DataLayout.NHWC

    def __attrs_post_init__(self) -> None:
        require(self.block_size > 0, f"block_size must be at least 1, not {self.block_size}")

    def _regrouped(self, input: TensorInfo, *, to_depth: bool) -> Regrouping:
        require_rank("input", input, 4, "a batch of images")
        wide = [["n"], ["h", "y"], ["w", "x"], ["c"]]
        deep = [["n"], ["h"], ["w"], ["y", "x", "c"] if self.order is BlockOrder.DCR else ["c", "y", "x"]]
        if self.layout is DataLayout.NCHW:
            wide, deep = ([n, c, h, w] for n, h, w, c in (wide, deep))
        before, after = (wide, deep) if to_depth else (deep, wide)
        return _regrouping(input.shape, before, after, dict.fromkeys("yx", self.block_size))


@layer_type("SpaceToDepth")
class SpaceToDepthDescriptor(_DepthDescriptor):
    """Moves each square of `block_size` pixels a side into the channels of one pixel."""

    def regrouping(self, input: TensorInfo) -> Regrouping:
        return self._regrouped(input, to_depth=True)


@layer_type("DepthToSpace")
class DepthToSpaceDescriptor(_DepthDescriptor):
    """The inverse of SpaceToDepth."""

    def regrouping(self, input: TensorInfo) -> Regrouping:
        return self._regrouped(input, to_depth=False)


def _move_blocks(
    kind: type[_DepthDescriptor],
    input: Operand,
    block_size: int,
    *,
    order: BlockOrder | str = BlockOrder.DCR,
    layout: DataLayout | str = DataLayout.NHWC,
    name: str | None = None,
) -> OutputSlot:
    """Move squares of pixels to or from the channels.

    In NHWC, `space_to_depth` turns [N, H * B, W * B, C] into [N, H, W, B * B * C]. `depth_to_space` is its inverse.

    Args:
        input: A batch of images.
        block_size: B, the side of a square in pixels.
        order: "dcr" puts the C channels of each pixel together, as TFLite does. "crd" puts the B * B pixels of each
            channel together, as PyTorch's pixel shuffle does.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    return apply(kind(block_size=block_size, order=BlockOrder(order), layout=DataLayout(layout)), input, name=name)


space_to_depth = builder_for(
    SpaceToDepthDescriptor, "space_to_depth", _move_blocks, "Move each square of pixels into one pixel's channels."
)
depth_to_space = builder_for(
    DepthToSpaceDescriptor, "depth_to_space", _move_blocks, "Spread each pixel's channels over a square of pixels."
)


@layer_type()
class _BatchDescriptor(RegroupingDescriptor):
    traits = Trait.HAS_LAYOUT | Trait.TOLERATES_FLOAT16
    block_shape: tuple[int, ...]
    """One size for each of the first spatial axes."""
    layout: DataLayout = DataLayout.NHWC

    def _regrouped(self, input: TensorInfo, margins: Pads, *, to_batch: bool) -> Regrouping:
        """Find the steps to or from the batch. `margins` are the pads or the crops."""
        count, first = len(self.block_shape), 2 if self.layout is DataLayout.NCHW else 1
        require(min(self.block_shape, default=0) > 0, f"block_shape needs sizes of at least 1, not {self.block_shape}")
        require(first + count <= input.rank, f"{input} has too few spatial axes for blocks of {self.block_shape}")
        if margins:
            fits = len(margins) == count and min(map(min, margins)) >= 0
            require(fits, f"{margins} must be {count} (before, after) pairs, none negative")
            margins = ((0, 0),) * first + margins + ((0, 0),) * (input.rank - first - count)
        blocks = {f"block {axis}": size for axis, size in enumerate(self.block_shape, first)}
        batched = [[*blocks, "0"], *([str(axis)] for axis in range(1, input.rank))]
        wide = [[str(axis), *({f"block {axis}"} & blocks.keys())] for axis in range(input.rank)]
        if to_batch:
            return _regrouping(_grown(input.shape, margins, 1), wide, batched, blocks)._replace(pads=margins)
        return _regrouping(input.shape, batched, wide, blocks)._replace(crops=margins)


@layer_type("SpaceToBatchNd")
class SpaceToBatchNdDescriptor(_BatchDescriptor):
    """Pads with zeros, and makes a whole batch of each position in a block: item `(y * width + x) * batch + n`."""

    pads: tuple[tuple[int, int], ...] = ()
    """A (before, after) pair for each axis of `block_shape`, or none."""

    def regrouping(self, input: TensorInfo) -> Regrouping:
        return self._regrouped(input, self.pads, to_batch=True)


@builder
def space_to_batch_nd(
    input: Operand,
    block_shape: Ints,
    pads: Iterable[tuple[int, int]] = (),
    *,
    layout: DataLayout | str = DataLayout.NHWC,
    name: str | None = None,
) -> OutputSlot:
    """Pad with zeros, and move each position in a block of pixels to a batch of its own.

    With blocks of (height, width), position (y, x) of item `n` goes to item `(y * width + x) * batch + n`.

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        block_shape: A block's size along each of the first spatial axes. It must divide the padded size.
        pads: A (before, after) pair for each of those axes. By default nothing is padded.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = SpaceToBatchNdDescriptor(
        block_shape=as_ints("block_shape", block_shape),
        pads=pads,  # type: ignore[arg-type]
        layout=DataLayout(layout),
    )
    return apply(descriptor, input, name=name)


@layer_type("BatchToSpaceNd")
class BatchToSpaceNdDescriptor(_BatchDescriptor):
    """The inverse of SpaceToBatchNd."""

    crops: tuple[tuple[int, int], ...] = ()
    """A (before, after) pair for each axis of `block_shape`, or none."""

    def regrouping(self, input: TensorInfo) -> Regrouping:
        return self._regrouped(input, self.crops, to_batch=False)


@builder
def batch_to_space_nd(
    input: Operand,
    block_shape: Ints,
    crops: Iterable[tuple[int, int]] = (),
    *,
    layout: DataLayout | str = DataLayout.NHWC,
    name: str | None = None,
) -> OutputSlot:
    """Interleave items of the batch into blocks of pixels, and crop. It is the inverse of `space_to_batch_nd`.

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        block_shape: A block's size along each of the first spatial axes. Their product must divide the batch.
        crops: A (before, after) pair for each of those axes. By default nothing is cropped.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = BatchToSpaceNdDescriptor(
        block_shape=as_ints("block_shape", block_shape),
        crops=crops,  # type: ignore[arg-type]
        layout=DataLayout(layout),
    )
    return apply(descriptor, input, name=name)


@layer_type("ChannelShuffle")
class ChannelShuffleDescriptor(RegroupingDescriptor):
    """Views `axis` as `groups` rows, and reads them column by column."""

    traits = Trait.REARRANGES | Trait.ALONG_AXIS

    groups: int
    axis: int = -1

    def regrouping(self, input: TensorInfo) -> Regrouping:
        require(self.groups > 0, f"groups must be at least 1, not {self.groups}")
        axis = axis_of(self.axis, input.rank)
        before = [["group", str(each)] if each == axis else [str(each)] for each in range(input.rank)]
        steps = _regrouping(input.shape, before, [group[::-1] for group in before], {"group": self.groups})
        return steps._replace(shape=input.shape)


@builder
def channel_shuffle(input: Operand, groups: int, axis: int = -1, *, name: str | None = None) -> OutputSlot:
    """Interleave equal runs of channels, as in ShuffleNet. With 2 groups, 0 1 2 3 4 5 becomes 0 3 1 4 2 5.

    Args:
        input: Any tensor.
        groups: The number of runs. It must divide the size of the axis.
        axis: The axis of the channels.
    """
    return apply(ChannelShuffleDescriptor(groups=groups, axis=axis), input, name=name)
