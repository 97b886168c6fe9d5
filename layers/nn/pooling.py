"""Declares pooling. Padding never contributes a value, and a window that lies wholly in it gives 0."""

from collections.abc import Callable
from enum import auto
from typing import Any, Protocol

from netwright.core import (
    Choice,
    DataLayout,
    DataType,
    Family,
    Operand,
    OutputSlot,
    Requantization,
    Shape,
    TensorInfo,
    Trait,
    layer_type,
)
from netwright.layers.builders import Ints, apply, apply_many, as_ints, builder, builder_for, derived_builder
from netwright.layers.checks import require_numeric, require_rank, require_real
from netwright.layers.math.reduction import reduce_mean
from netwright.layers.nn.window import (
    AnyRankWindowDescriptor,
    AutoPadding,
    PaddingLike,
    WindowDescriptor,
    spatial_rank_of,
    window_fields,
)
from netwright.layers.tensor.reshape import expand_dims, squeeze

__all__ = [
    "MaxPoolingWithIndicesDescriptor",
    "Pooling1dDescriptor",
    "Pooling2dDescriptor",
    "Pooling3dDescriptor",
    "PoolingAlgorithm",
    "PoolingDescriptor",
    "average_pooling1d",
    "average_pooling2d",
    "average_pooling3d",
    "global_average_pooling2d",
    "l2_pooling1d",
    "l2_pooling2d",
    "l2_pooling3d",
    "max_pooling1d",
    "max_pooling2d",
    "max_pooling3d",
    "max_pooling_with_indices",
    "pooling1d",
    "pooling2d",
    "pooling3d",
]


class PoolingAlgorithm(Choice):
    """What pooling takes from each window."""

    MAX = auto()
    """The largest element."""
    AVERAGE = auto()
    """The mean."""
    L2 = auto()
    """The root of the average square."""


@layer_type()
class PoolingDescriptor(WindowDescriptor):
    """The base of Pooling1d, 2d and 3d, which reduce each window of each channel to one value."""

    family = Family.REDUCTION
    traits = Trait.HAS_LAYOUT | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    algorithm: PoolingAlgorithm = PoolingAlgorithm.MAX
    window: tuple[int, ...]
    """The window's size along each spatial axis."""
    ceil_mode: bool = False
    """Whether a last window may overhang the padding."""
    count_padding: bool = False
    """Whether an average's divisor counts the padding (never the overhang): Arm NN's IgnoreValue."""

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        self.require_positive("window", self.window)

    def infer(self, input: TensorInfo) -> TensorInfo:
        (require_numeric if self.algorithm is PoolingAlgorithm.MAX else require_real)("input", input)
        batch, sizes, channels = self.unpack_input(input)
        counts = _pooled_sizes(self, sizes, self.window, self.ceil_mode)
        return self.result(self.layout.pack(batch, counts, channels), input, keeps_range=True)


def _pooled_sizes(pooling: WindowDescriptor, sizes: Shape, window: tuple[int, ...], ceil_mode: bool) -> Shape:
    """How many windows there are along each spatial axis."""
    counts = list(pooling.output_sizes(sizes, window, ceil_mode))
    if not isinstance(pooling.padding, AutoPadding):
        geometry = zip(sizes, pooling.padding, pooling.strides, pooling.spans(window), strict=True)
        for axis, (size, (before, after), stride, span) in enumerate(geometry):
            # A last window that would start after the data is dropped. That leaves one window fewer, or all that
            # start before the data's end. A single division keeps a named size short from layer to layer.
            if (spare := after + (stride - 1 if ceil_mode else 0) - span) >= 0:
                counts[axis] = (size + before + max(spare, stride - 1)) // stride
    return tuple(counts)


@layer_type("Pooling1d")
class Pooling1dDescriptor(PoolingDescriptor):
    """The maximum, average or L2 mean of each stretch of each channel."""

    spatial_rank = 1

    def expand(self, input: OutputSlot) -> OutputSlot:
        (axis,) = self.layout.spatial_axes(3)
        fields: Any = self.fields_for_a_row() | {"ceil_mode": self.ceil_mode, "count_padding": self.count_padding}
        return squeeze(pooling2d(expand_dims(input, axis), self.algorithm, (1, *self.window), **fields), axis)


@layer_type("Pooling2d")
class Pooling2dDescriptor(PoolingDescriptor):
    """The maximum, average or L2 mean of each window of each channel."""

    spatial_rank = 2


@layer_type("Pooling3d")
class Pooling3dDescriptor(PoolingDescriptor):
    """The maximum, average or L2 mean of each block of each channel."""

    spatial_rank = 3


def _pool(
    kind: type[PoolingDescriptor],
    input: Operand,
    algorithm: PoolingAlgorithm | str,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: PaddingLike = "valid",
    dilations: Ints = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Pool each channel, window by window.

    Padding never contributes a value, and a window that lies wholly in it gives 0.

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        algorithm: "max", "average", or "l2" for the root of the average square.
        window: The window's size: one number, or one for each spatial axis.
        strides: Its step, given in the same way. By default it is `window`, so that windows do not overlap.
        padding: "valid" for none, "same" or "same_lower" for `ceil(size / stride)` positions, one amount, one for each
            spatial axis, or a (before, after) pair for each.
        dilations: The distance between the window's elements: one number, or one for each spatial axis.
        ceil_mode: Round the number of windows up, so that the last may overhang the padding.
        count_padding: Count the padding in the divisor of "average" and "l2", as PyTorch's average does by default.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = kind(
        algorithm=PoolingAlgorithm(algorithm),
        window=as_ints("window", window, kind.spatial_rank),
        ceil_mode=ceil_mode,
        count_padding=count_padding,
        requantize=requantize,
        **window_fields(kind.spatial_rank, window if strides is None else strides, padding, dilations, layout),
    )
    return apply(descriptor, input, name=name)


pooling1d = builder_for(Pooling1dDescriptor, "pooling1d", _pool, "Pool each channel of sequences, window by window.")
pooling2d = builder_for(Pooling2dDescriptor, "pooling2d", _pool, "Pool each channel of images, window by window.")
pooling3d = builder_for(Pooling3dDescriptor, "pooling3d", _pool, "Pool each channel of volumes, window by window.")


class _PoolingBuilder(Protocol):
    def __call__(
        self,
        input: Operand,
        window: Ints,
        *,
        strides: Ints | None = None,
        padding: PaddingLike = "valid",
        dilations: Ints = 1,
        ceil_mode: bool = False,
        count_padding: bool = False,
        layout: DataLayout | str = DataLayout.NHWC,
        requantize: Requantization | None = None,
        name: str | None = None,
    ) -> OutputSlot: ...


def _with_algorithm(pooling: Callable[..., OutputSlot], algorithm: PoolingAlgorithm) -> _PoolingBuilder:
    """Make a builder such as `max_pooling2d` from `pooling2d`."""

    def build(input: Operand, window: Ints, **options: Any) -> OutputSlot:
        return pooling(input, algorithm, window, **options)

    what = "root mean square" if algorithm is PoolingAlgorithm.L2 else algorithm
    summary = f"Take the {what} of each window of each channel."
    return derived_builder(build, f"{algorithm}_{pooling.__name__}", summary, pooling, without="algorithm")


max_pooling1d, average_pooling1d, l2_pooling1d = (_with_algorithm(pooling1d, each) for each in PoolingAlgorithm)
max_pooling2d, average_pooling2d, l2_pooling2d = (_with_algorithm(pooling2d, each) for each in PoolingAlgorithm)
max_pooling3d, average_pooling3d, l2_pooling3d = (_with_algorithm(pooling3d, each) for each in PoolingAlgorithm)


@layer_type("MaxPoolingWithIndices")
class MaxPoolingWithIndicesDescriptor(AnyRankWindowDescriptor):
    """Each window's first maximum, and its int64 index in the flattened input, which is -1 if it sees no data."""

    family = Family.REDUCTION
    window: tuple[int, ...]
    """The window's size along each spatial axis."""
    ceil_mode: bool = False
    """Whether a last window may overhang the padding."""
    column_major: bool = False
    """Whether the index counts the spatial axes in reverse order: ONNX's storage_order."""

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        self.require_positive("window", self.window)

    def output_names(self) -> tuple[str, ...]:
        return "output", "indices"

    def infer(self, input: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        require_numeric("input", input)
        batch, sizes, channels = self.unpack_input(input)
        shape = self.layout.pack(batch, _pooled_sizes(self, sizes, self.window, self.ceil_mode), channels)
        return self.result(shape, input, keeps_range=True), TensorInfo(shape, DataType.INT64)


@builder
def max_pooling_with_indices(
    input: OutputSlot,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: PaddingLike = "valid",
    dilations: Ints = 1,
    ceil_mode: bool = False,
    column_major: bool = False,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Take the max of each window over any number of spatial axes, and return (output, indices).

    An index is the int64 position of the window's first maximum in the whole flattened input, batch and channels
    included. It is -1 if the window lies wholly in the padding.

    Args:
        input: [batch, *spatial sizes, channels] for "NHWC", and [batch, channels, *spatial sizes] for "NCHW".
        window: The window's size: one number, or one for each spatial axis.
        strides: Its step, given in the same way. By default it is `window`, so that windows do not overlap.
        padding: "valid" for none, "same" or "same_lower" for `ceil(size / stride)` positions, one amount, one for each
            spatial axis, or a (before, after) pair for each.
        dilations: The distance between the window's elements: one number, or one for each spatial axis.
        ceil_mode: Round the number of windows up, so that the last may overhang the padding.
        column_major: Count the spatial axes in reverse order in the indices, as ONNX's `storage_order` does.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    rank = spatial_rank_of(input)
    descriptor = MaxPoolingWithIndicesDescriptor(
        window=as_ints("window", window, rank),
        ceil_mode=ceil_mode,
        column_major=column_major,
        requantize=requantize,
        **window_fields(rank, window if strides is None else strides, padding, dilations, layout),
    )
    return apply_many(descriptor, input, name=name)


@builder
def global_average_pooling2d(
    input: Operand,
    *,
    keep_dims: bool = False,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Average each channel over height and width, which gives [batch, channels]. It adds a Reduce layer.

    Args:
        input: [batch, H, W, channels] for "NHWC", and [batch, channels, H, W] for "NCHW".
        keep_dims: Keep the height and the width, with size 1.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    if isinstance(input, OutputSlot):
        require_rank("input", input.info, 4, "a batch of images; `reduce_mean` takes any axes")
    axes = DataLayout(layout).spatial_axes(4)
    return reduce_mean(input, axes, keep_dims=keep_dims, requantize=requantize, name=name)
