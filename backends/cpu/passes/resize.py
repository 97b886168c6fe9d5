"""Lets a Resize write straight into its window of a Concat, as in the decoders of segmentation networks."""

from netwright import layers as L
from netwright.core import BaseDescriptor, Layer, OutputSlot, Patch, Proposal, TensorInfo, layer_type, rule


@layer_type()
class JoinedResizeDescriptor(BaseDescriptor):
    """Joins the result of `resize`, as number `position`, with the `others` along the last axis."""

    resize: L.ResizeDescriptor
    position: int

    def infer(
        self, input: TensorInfo, size: TensorInfo | None = None, scales: TensorInfo | None = None, *others: TensorInfo
    ) -> TensorInfo:
        resized = self.resize.infer(input, size, scales)
        return resized.with_shape((*resized.shape[:-1], sum(each.shape[-1] for each in (resized, *others))))


@rule(L.OriginsDescriptor)
def resize_into_concat(layer: Layer) -> Proposal:
    """Merge a Concat along the last axis with the first Resize that only it reads."""
    assert isinstance(layer.descriptor, L.OriginsDescriptor)
    parts, info = layer.connected_sources, layer.output.info
    stored = {(each.info.data_type, each.info.quantization) for each in (*parts, layer.output)}
    if layer.descriptor.axis not in (-1, info.rank - 1) or len(stored) > 1:
        return "it does not just join the last axis"
    if (resized := next(filter(_has_whole_pixels, parts), None)) is None:
        return "it is not the only reader of a resized image"
    assert isinstance(resized.layer.descriptor, L.ResizeDescriptor)
    patch = Patch(resized.layer, layer)
    descriptor = JoinedResizeDescriptor(resize=resized.layer.descriptor, position=parts.index(resized))
    others = [patch.tap(part) for part in parts if part is not resized]
    return patch.replace(layer.output, L.apply(descriptor, *patch.tap_inputs(resized.layer), *others))


def _has_whole_pixels(tensor: OutputSlot) -> bool:
    """Whether Resize's kernel writes it a last axis at a time, for one reader."""
    descriptor, info = tensor.layer.descriptor, tensor.info
    if not (isinstance(descriptor, L.ResizeDescriptor) and tensor.sole_consumer and info.size and info.rank > 1):
        return False
    before = tensor.layer.source().info
    is_plain = not info.quantization or (
        descriptor.method is L.ResizeMethod.NEAREST
        and before.quantization == info.quantization
        and before.data_type is info.data_type
    )
    return is_plain and info.rank - 1 not in descriptor.resized_axes(info.rank) and before.shape[-2] != info.shape[-2]
