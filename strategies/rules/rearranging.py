"""Transposes and reshapes that cancel or combine."""

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Patch, Proposal, Shape, dims, rule

__all__ = ["merge_reshapes", "merge_transposes", "transpose_as_reshape"]


@rule(L.TransposeDescriptor)
def merge_transposes(layer: Layer) -> Proposal:
    """Two transposes become one, and one that moves nothing goes."""
    assert isinstance(layer.descriptor, L.TransposeDescriptor)
    source, permutation = layer.source(), layer.descriptor.permutation
    if isinstance(before := source.layer.descriptor, L.TransposeDescriptor):
        source, permutation = source.layer.source(), tuple(before.permutation[axis] for axis in permutation)
    patch = Patch(layer)
    if list(permutation) == sorted(permutation):
        return patch.replace(layer.output, source)
    if source is layer.source():
        return "it does not follow a Transpose"
    return patch.replace(layer.output, L.transpose(patch.tap(source), permutation))


@rule(L.TransposeDescriptor)
def transpose_as_reshape(layer: Layer) -> Proposal:
    """A transpose that moves only axes of size 1 becomes a reshape."""
    assert isinstance(layer.descriptor, L.TransposeDescriptor)
    source = layer.source()
    order = [axis for axis in layer.descriptor.permutation if source.info.shape[axis] != 1]
    if order != sorted(order):
        return "it changes the order of the elements"
    return _as_one_reshape(source, layer)


@rule(L.ReshapingDescriptor)
def merge_reshapes(layer: Layer) -> Proposal:
    """Consecutive reshapes become one, and any that end in the shape they began with go."""
    source = layer.source()
    follows_reshape = isinstance(source.layer.descriptor, L.ReshapingDescriptor)
    for origin in [source.layer.source(), source] if follows_reshape else [source]:
        if dims.same_shape(origin.info.shape, layer.output.info.shape):
            return Patch(layer).replace(layer.output, origin)
    if not follows_reshape:
        return "it changes the shape, and does not follow a reshape"
    return _as_one_reshape(source.layer.source(), layer)


def _as_one_reshape(source: OutputSlot, layer: Layer) -> Proposal:
    shape = _portable(layer.output.info.shape)
    if shape is None or (source.info.quantization and source.info.quantization.axis is not None):
        return "a Reshape cannot express its result"
    patch = Patch(layer)
    return patch.replace(layer.output, L.reshape(patch.tap(source), shape))


def _portable(shape: Shape) -> Shape | None:
    """`shape` in plain integers, with -1 for one size that varies: what every format can hold."""
    varying = sum(not isinstance(dim, int) for dim in shape)
    if varying > 1 or (varying and 0 in shape):
        return None
    return tuple(dim if isinstance(dim, int) else -1 for dim in shape)


RULES = (merge_transposes, transpose_as_reshape, merge_reshapes)
