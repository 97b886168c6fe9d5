"""Taking a layer to two spatial axes and the channels last comes before any other rewriting."""

from typing import Any

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.writing.registry import rewrites
from netwright.layers.vision.space_to_depth import RegroupingDescriptor
from netwright.strategies.decompositions import layouts
from netwright.strategies.decompositions.registry import Priority, Results


@rewrites(
    L.WindowDescriptor,
    L.NormalizationDescriptor,
    RegroupingDescriptor,
    L.ResizeDescriptor,
    L.GridSampleDescriptor,
    priority=Priority.LAYOUT,
)
def with_the_channels_last(descriptor: Any, input: OutputSlot, *others: OutputSlot | None) -> Results | None:
    if getattr(descriptor, "layout", None) is not L.DataLayout.NCHW or input.info.rank < 4:
        return None
    return layouts.in_the_other_layout(descriptor, input, *others)


rewrites(L.TransposeConvolution1dDescriptor)(layouts.transpose_convolution_of_a_row)
