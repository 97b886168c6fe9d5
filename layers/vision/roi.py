"""Declares the layers that pool regions of interest to one size."""

from typing import Any

from netwright.core import (
    DataLayout,
    Family,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    layer_type,
    require,
)
from netwright.layers.builders import Ints, apply, as_ints, builder, index_operand
from netwright.layers.checks import require_indices, require_rank, require_real, require_shape
from netwright.layers.requantization import RequantizingDescriptor

__all__ = ["RoiAlignDescriptor", "RoiPoolingDescriptor", "roi_align", "roi_pooling"]


@layer_type()
class RegionDescriptor(RequantizingDescriptor):
    """Each box (left, top, right, bottom) of the image that `images` names is divided into `size` bins."""

    family = Family.REDUCTION
    traits = Trait.HAS_LAYOUT
    position_inputs = ("boxes",)
    size: tuple[int, int]
    """The (height, width) of each box's result."""
    spatial_scale: float = 1.0
    """What turns the boxes' coordinates into the input's."""
    layout: DataLayout = DataLayout.NHWC

    def infer(self, input: TensorInfo, boxes: TensorInfo, images: TensorInfo) -> TensorInfo:
        require(min(self.size) > 0, f"size must be two positive integers, not {self.size}")
        require_real("input", input)
        require_rank("input", input, 4, "a batch of images")
        require_real("boxes", boxes)
        require_indices("images", images)
        require_rank("images", images, 1, "an index into the batch for each box")
        require_shape("boxes", boxes, (images.shape[0], 4), "left, top, right and bottom for each of 'images'")
        _, sizes, channels = self.layout.unpack(input.shape)
        require(0 not in sizes, f"the input {input} has no pixel to read")
        return self.result(self.layout.pack(boxes.shape[0], self.size, channels), input, keeps_range=True)


@layer_type("RoiAlign")
class RoiAlignDescriptor(RegionDescriptor):
    """The average of evenly spaced bilinear samples in each bin."""

    samples: int = 0
    """How many a bin has along each axis; 0 for its length, rounded up."""
    half_pixel: bool = True
    """Whether pixels have their centres at halves. If not, a box is also at least one pixel long."""
    take_max: bool = False
    """Whether to take the largest weighted pixel of any sample instead, as ONNX's mode "max" does."""

    def __attrs_post_init__(self) -> None:
        require(self.samples >= 0, f"samples must not be negative, but is {self.samples}")


@builder
def roi_align(
    input: Operand,
    boxes: Operand,
    images: Operand,
    size: Ints,
    *,
    spatial_scale: float = 1.0,
    samples: int = 0,
    half_pixel: bool = True,
    take_max: bool = False,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Resample boxes of images to one size, by averaging bilinear samples in each bin. Each box becomes an image.

    Args:
        input: [batch, H, W, channels] for "NHWC", and [batch, channels, H, W] for "NCHW".
        boxes: [count, 4], each as (left, top, right, bottom).
        images: Integers [count]: the item of the batch that each box lies in.
        size: The number of bins: (height, width), or one number for both.
        spatial_scale: What the boxes are multiplied by to give the input's pixels.
        samples: How many samples a bin has along each axis. With 0, its length in pixels, rounded up.
        half_pixel: Pixels have their centres at halves. With False, a box is also at least one pixel long.
        take_max: Take the largest weighted pixel of any sample instead, as ONNX's mode "max" does.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    descriptor = RoiAlignDescriptor(
        size=as_ints("size", size, 2),  # type: ignore[arg-type]
        spatial_scale=spatial_scale,
        samples=samples,
        half_pixel=half_pixel,
        take_max=take_max,
        layout=DataLayout(layout),
        requantize=requantize,
    )
    return apply(descriptor, input, boxes, index_operand(images), name=name)


@layer_type("RoiPooling")
class RoiPoolingDescriptor(RegionDescriptor):
    """The maximum of each bin, or 0 if it is empty. Boxes are rounded to whole pixels and include their ends."""


@builder
def roi_pooling(
    input: Operand,
    boxes: Operand,
    images: Operand,
    size: Ints,
    *,
    spatial_scale: float = 1.0,
    layout: DataLayout | str = DataLayout.NHWC,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Max-pool boxes of images to one size. Each box becomes an image, in which an empty bin is 0.

    Boxes are rounded to whole pixels, and include their ends.

    Args:
        input: [batch, H, W, channels] for "NHWC", and [batch, channels, H, W] for "NCHW".
        boxes: [count, 4], each as (left, top, right, bottom).
        images: Integers [count]: the item of the batch that each box lies in.
        size: The number of bins: (height, width), or one number for both.
        spatial_scale: What the boxes are multiplied by to give the input's pixels.
        layout: "NHWC" has the channels last, and "NCHW" second.
    """
    bins: Any = as_ints("size", size, 2)
    pooling = RoiPoolingDescriptor(
        size=bins, spatial_scale=spatial_scale, layout=DataLayout(layout), requantize=requantize
    )
    return apply(pooling, input, boxes, index_operand(images), name=name)
