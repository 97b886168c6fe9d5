"""Recognizes a DepthToSpace that was written as a Transpose and a BatchToSpaceNd."""

from netwright import layers as L
from netwright.core import Layer, Patch, Proposal, rule


@rule(L.BatchToSpaceNdDescriptor)
def batch_to_space_as_depth_to_space(layer: Layer) -> Proposal:
    """A Transpose of channels into the batch, and a BatchToSpaceNd that spreads them all, become a DepthToSpace."""
    blocks, before = layer.descriptor, layer.source().layer
    assert isinstance(blocks, L.BatchToSpaceNdDescriptor)
    if before.descriptor != L.TransposeDescriptor(permutation=(3, 1, 2, 0)):
        return "it does not follow a Transpose that swaps the batch and the channels"
    size = blocks.block_shape[0]
    if blocks.layout is not L.DataLayout.NHWC or blocks.block_shape != (size, size) or any(map(any, blocks.crops)):
        return "it is not NHWC with square blocks and no crops"
    if layer.output.info.shape[::3] != (1, 1):
        return "its result is not one image of one channel"
    patch = Patch(before, layer)
    return patch.replace(layer.output, L.depth_to_space(patch.tap(before.source()), size))


RULES = (batch_to_space_as_depth_to_space,)
