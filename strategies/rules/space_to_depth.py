"""Recognizes a DepthToSpace that was written as a Transpose and a BatchToSpaceNd."""

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Rule
from netwright.core import patterns as P


@Rule.replacing(lambda x: P.any_layer(L.BatchToSpaceNdDescriptor, L.transpose(x, (3, 1, 2, 0)), name="spread"))
def batch_to_space_as_depth_to_space(x: OutputSlot, spread: Layer) -> OutputSlot | str:
    """A Transpose of channels into the batch, and a BatchToSpaceNd that spreads them all, become a DepthToSpace."""
    blocks = spread.descriptor
    assert isinstance(blocks, L.BatchToSpaceNdDescriptor)
    size = blocks.block_shape[0]
    if blocks.layout is not L.DataLayout.NHWC or blocks.block_shape != (size, size) or any(map(any, blocks.crops)):
        return "it is not NHWC with square blocks and no crops"
    if spread.output.info.shape[::3] != (1, 1):
        return "its result is not one image of one channel"
    return L.depth_to_space(x, size)


RULES = (batch_to_space_as_depth_to_space,)
