"""Takes a layer to the channels last and to two spatial axes, before any shared decomposition is tried."""

from typing import Any

from netwright import layers as L
from netwright.core import OutputSlot, Trait
from netwright.formats.tflite.writing.registry import decomposes
from netwright.strategies.decompositions import layouts
from netwright.strategies.decompositions.registry import Priority, Results


@decomposes(Trait.HAS_LAYOUT, priority=Priority.LAYOUT)
def with_the_channels_last(descriptor: Any, input: OutputSlot, *others: OutputSlot | None) -> Results | None:
    """Run an NCHW layer as NHWC, between transposes."""
    if descriptor.layout is not L.DataLayout.NCHW or input.info.rank < 4:
        return None
    return layouts.in_the_other_layout(descriptor, input, *others)


decomposes(L.TransposeConvolution1dDescriptor)(layouts.transpose_convolution_of_a_row)
