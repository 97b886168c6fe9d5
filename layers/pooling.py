"""Pooling. Padding never contributes a value, and a window that lies wholly in it gives 0."""

from enum import auto
from typing import Any, Protocol

from netwright.core import (
    Choice,
    Operand,
    OutputSlot,
    Requantization,
    Shape,
    TensorInfo,
    dims,
    layer_type,
)
from netwright.layers.building import Ints, apply, as_ints, builder, named_builder
from netwright.layers.checks import require_numeric, require_rank, require_real
from netwright.layers.reductions import reduce_mean
from netwright.layers.windows import AutoPadding, DataLayout, PaddingLike, WindowDescriptor, as_padding

__all__ = [
    "Pooling2dDescriptor",
    "PoolingAlgorithm",
    "PoolingDescriptor",
    "average_pooling2d",
    "global_average_pooling2d",
    "l2_pooling2d",
    "max_pooling2d",
    "pooling2d",
]


class PoolingAlgorithm(Choice):
    MAX = auto()
    AVERAGE = auto()
    L2 = auto()
    """The root of the average square."""


@layer_type()
class PoolingDescriptor(WindowDescriptor):
    algorithm: PoolingAlgorithm = PoolingAlgorithm.MAX
    window: tuple[int, ...]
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
        return self.result(self.layout.pack(batch, self.pooled_sizes(sizes), channels), input, keeps_range=True)

    def pooled_sizes(self, sizes: Shape) -> Shape:
        counts = list(self.output_sizes(sizes, self.window, self.ceil_mode))
        if not isinstance(self.padding, AutoPadding):
            geometry = zip(sizes, self.padding, self.strides, self.spans(self.window), strict=True)
            for axis, (size, (before, after), stride, span) in enumerate(geometry):
                # A last window that would start after the data is dropped.
                if after + (stride - 1 if self.ceil_mode else 0) >= span:
                    starts_in_data = dims.ceil_divide(size + before, stride)
                    counts[axis] = dims.maximum(counts[axis] - 1, dims.minimum(counts[axis], starts_in_data))
        return tuple(counts)


@layer_type("Pooling2d")
class Pooling2dDescriptor(PoolingDescriptor):
    """The maximum, average or L2 mean of each window of each channel."""

    spatial_rank = 2


@builder
def pooling2d(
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
    """Pool with "max", "average" or "l2". `strides` defaults to the window."""
    descriptor = Pooling2dDescriptor(
        algorithm=PoolingAlgorithm(algorithm),
        window=as_ints("window", window, 2),
        strides=as_ints("strides", window if strides is None else strides, 2),
        padding=as_padding(padding, 2),
        dilations=as_ints("dilations", dilations, 2),
        ceil_mode=ceil_mode,
        count_padding=count_padding,
        layout=DataLayout(layout),
        requantize=requantize,
    )
    return apply(descriptor, input, name=name)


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


def _pooling2d_with(algorithm: PoolingAlgorithm) -> _PoolingBuilder:
    def build(input: Operand, window: Ints, **options: Any) -> OutputSlot:
        return pooling2d(input, algorithm, window, **options)

    return named_builder(f"{algorithm}_pooling2d", f'`pooling2d` with "{algorithm}"; it takes the same options.', build)


max_pooling2d = _pooling2d_with(PoolingAlgorithm.MAX)
average_pooling2d = _pooling2d_with(PoolingAlgorithm.AVERAGE)
l2_pooling2d = _pooling2d_with(PoolingAlgorithm.L2)


@builder
def global_average_pooling2d(
    input: Operand,
    *,
    keep_dims: bool = False,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """The mean over height and width, which is a Reduce layer."""
    if isinstance(input, OutputSlot):
        require_rank("input", input.info, 4, "a batch of images; `reduce_mean` takes any axes")
    axes = DataLayout(layout).spatial_axes(4)
    return reduce_mean(input, axes, keep_dims=keep_dims, requantize=requantize, name=name)
