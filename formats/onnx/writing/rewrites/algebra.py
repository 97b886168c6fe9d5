"""Grouped products and adjugates, which ONNX lacks."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.writing.registry import REWRITES
from netwright.layers.tensor.shorthands import axis_size, positions, typed_like


@REWRITES.of(L.GroupedMatMulDescriptor)
def every_group(
    descriptor: L.GroupedMatMulDescriptor,
    input: OutputSlot,
    weights: OutputSlot,
    groups: OutputSlot,
    bias: OutputSlot | None,
) -> OutputSlot | None:
    """Each row meets every group, which takes far less memory than a copy of the weights for each choice."""
    if any(each is not None and each.info.quantization for each in (input, weights, bias)):
        return None
    products = L.transpose(L.batch_matmul(typed_like(weights, input), input, transpose_right=True), (2, 0, 1))
    products = products + typed_like(bias, input) if bias is not None else products
    return L.gather_nd(products, L.expand_dims(groups, -1), batch_dims=1)


@REWRITES.of(L.AdjugateDescriptor)
def adjugate_from_minors(descriptor: L.AdjugateDescriptor, input: OutputSlot) -> OutputSlot | None:
    if input.info.quantization:
        return None
    left_out, kept = L.expand_dims(positions(input, -1), 1), L.arange(0, axis_size(input, -1) - 1)
    others, lead = L.where(kept < left_out, kept, kept + 1), input.info.rank - 2
    minors = L.gather(L.gather(input, others, -2), others, -1)
    minors = L.transpose(minors, (*range(lead), lead + 2, lead, lead + 1, lead + 3))
    return L.determinant(minors) * typed_like(1 - (left_out + positions(input, -1)) % 2 * 2, input)
