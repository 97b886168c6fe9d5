"""Declares the geometry of a window that slides over the spatial axes, for convolution and pooling."""

from collections.abc import Iterable, Sequence
from enum import auto
from typing import Any, ClassVar, TypeVar

import attrs
import numpy as np

from netwright.core import (
    Choice,
    DataLayout,
    Dim,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Shape,
    TensorInfo,
    WeightedSum,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import Ints, as_ints
from netwright.layers.checks import require_rank
from netwright.layers.requantization import RequantizingDescriptor

__all__ = ["AutoPadding", "WindowDescriptor"]

Pads = tuple[tuple[int, int], ...]
S = TypeVar("S", int, Dim)
"""Sizes that are all numbers, or may have names."""


class AutoPadding(Choice):
    """Padding that gives `ceil(size / stride)` outputs, whatever the size turns out to be."""

    SAME = auto()
    """An odd amount puts the extra element at the end, as in TFLite and ONNX's SAME_UPPER."""
    SAME_LOWER = auto()
    """An odd amount puts the extra element at the start, as in ONNX's SAME_LOWER."""


PaddingLike = AutoPadding | str | Ints | Iterable[tuple[int, int]]
""""valid", "same", "same_lower", one amount, one for each axis, or a (before, after) pair for each axis."""


def as_padding(padding: PaddingLike, spatial_rank: int) -> AutoPadding | Pads:
    """Convert a builder's `padding` to an `AutoPadding`, or to a (before, after) pair for each spatial axis."""
    if isinstance(padding, str):
        known = padding.lower() in ("valid", *AutoPadding)
        require(known, f"padding is 'valid', 'same', 'same_lower' or numbers, not {padding!r}")
        return ((0, 0),) * spatial_rank if padding.lower() == "valid" else AutoPadding(padding)
    given: Any = padding
    amounts = given if np.iterable(given) else [given] * spatial_rank
    return tuple(as_ints("padding", amount, 2) for amount in amounts)  # type: ignore[misc]


def spatial_rank_of(input: Operand) -> int:
    """How many axes a slot has beside its batch and its channels."""
    if not isinstance(input, OutputSlot):
        raise InvalidArgumentError(f"the input must be an output slot, not {input!r:.80}")
    return input.info.rank - 2


def window_fields(
    spatial_rank: int, strides: Ints, padding: PaddingLike, dilations: Ints, layout: DataLayout | str
) -> dict[str, Any]:
    """Convert a builder's arguments to the fields of a `WindowDescriptor`."""
    return {
        "strides": as_ints("strides", strides, spatial_rank),
        "padding": as_padding(padding, spatial_rank),
        "dilations": as_ints("dilations", dilations, spatial_rank),
        "layout": DataLayout(layout),
    }


def on_each_axis(value: object) -> Any:
    """A field's default that has `value` once for each spatial axis."""
    return attrs.Factory(lambda self: (value,) * self.spatial_rank, takes_self=True)


@layer_type()
class WindowDescriptor(RequantizingDescriptor):
    """The base of the convolutions and poolings, which slide a window. Each tuple has an entry per spatial axis."""

    spatial_rank: ClassVar[int]

    strides: tuple[int, ...] = attrs.field(default=on_each_axis(1))
    """The window's step along each spatial axis."""
    dilations: tuple[int, ...] = attrs.field(default=on_each_axis(1))
    """The distance between the window's elements along each spatial axis."""
    padding: AutoPadding | tuple[tuple[int, int], ...] = attrs.field(default=on_each_axis((0, 0)))
    """A (before, after) pair for each spatial axis, or a rule that gives them."""
    layout: DataLayout = DataLayout.NHWC

    def __attrs_post_init__(self) -> None:
        self.require_positive("strides", self.strides)
        self.require_positive("dilations", self.dilations)
        if not isinstance(self.padding, AutoPadding):
            require(
                len(self.padding) == self.spatial_rank,
                f"padding needs {self.spatial_rank} (before, after) pairs",
            )
            require(
                min(map(min, self.padding)) >= 0,
                f"the padding {self.padding} is negative; crop with `pad` first",
            )

    def require_positive(self, field: str, values: tuple[int, ...]) -> None:
        """Refuse a field that is not one positive integer for each spatial axis."""
        require(
            len(values) == self.spatial_rank and min(values) > 0,
            f"{field} must be {self.spatial_rank} positive integers, not {values}",
        )

    def unpack_input(self, input: TensorInfo) -> tuple[Dim, Shape, Dim]:
        """Check the input's rank, and return its batch, its spatial sizes and its channels."""
        names = ("size",) * self.spatial_rank + ("depth", "height", "width")
        axes = self.layout.pack("batch", names[-self.spatial_rank :], "channels")
        require_rank("input", input, len(axes), dims.format_shape(axes))
        return self.layout.unpack(input.shape)

    def convolution_sum(self, groups: int) -> WeightedSum:
        """The `weighted_sum` of a convolution whose weights follow the layout, with the output channels first."""
        axis = self.layout.channel_axis(self.spatial_rank + 2)
        return WeightedSum(output_axis=0, input_axis=axis, groups=groups, channel_axis=axis)

    def fields_for_a_row(self) -> dict[str, Any]:
        """The fields of this 1-D window, for the same data as an image of height 1."""
        return {
            "strides": (1, *self.strides),
            "dilations": (1, *self.dilations),
            "padding": self.padding if isinstance(self.padding, AutoPadding) else ((0, 0), *self.padding),
            "layout": self.layout,
            "requantize": self.requantize,
        }

    def spans(self, kernel: Sequence[int]) -> tuple[int, ...]:
        """How far the window reaches along each axis, holes included."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel, self.dilations, strict=True))

    def pads(self, sizes: Sequence[S], kernel: Sequence[int]) -> tuple[tuple[S, S], ...]:
        """The (before, after) padding of each spatial axis, for an input of these sizes."""
        if not isinstance(self.padding, AutoPadding):
            return self.padding
        pairs = []
        for size, span, stride in zip(sizes, self.spans(kernel), self.strides, strict=True):
            total: Any = dims.maximum(0, (dims.ceil_divide(size, stride) - 1) * stride + span - size)
            before = total // 2 if self.padding is AutoPadding.SAME else total - total // 2
            pairs.append((before, total - before))
        return tuple(pairs)

    def output_sizes(self, sizes: Shape, kernel: Sequence[int], ceil: bool = False) -> Shape:
        """How many positions the window takes. With `ceil`, the last may overhang the padding."""
        if isinstance(self.padding, AutoPadding):
            return tuple(map(dims.ceil_divide, sizes, self.strides))
        counts = []
        for size, span, stride, pad in zip(sizes, self.spans(kernel), self.strides, self.padding, strict=True):
            room = size + sum(pad) - span + (stride - 1 if ceil else 0)
            if dims.is_negative(room):
                raise InvalidArgumentError(
                    f"the window spans {dims.format_shape(self.spans(kernel))}, more than the {self.layout} input's "
                    f"{dims.format_shape(sizes)} with its padding; pad it, or check the layout",
                )
            counts.append(room // stride + 1)
        return tuple(counts)


@layer_type()
class AnyRankWindowDescriptor(WindowDescriptor):
    """A window over as many spatial axes as it has strides."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...] = attrs.field(default=on_each_axis(1))
    padding: AutoPadding | tuple[tuple[int, int], ...] = attrs.field(default=on_each_axis((0, 0)))

    @property
    def spatial_rank(self) -> int:  # type: ignore[override]
        require(self.strides, "there is no spatial axis; the input needs a batch, channels and at least one more")
        return len(self.strides)
