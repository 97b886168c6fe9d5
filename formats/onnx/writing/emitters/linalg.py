"""Writes matrix products, attention and determinants."""

import math
import string

from netwright import layers as L
from netwright.core import DataType, Dim, OutputSlot, TensorInfo, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import decomposes, emits
from netwright.layers.tensor.shorthands import axis_size, positions, typed_like
from netwright.strategies.decompositions.helpers import is_quantized


@emits(L.FullyConnectedDescriptor)
def fully_connected(
    graph: Graph, descriptor: L.FullyConnectedDescriptor, input: Value, weights: Value, bias: Value | None
) -> Value:
    if form := weights.origin.packed_forms.get("FullyConnected"):
        return graph.add_like(form, [input, *form.inputs, None, bias], input.data_type)
    if bias and input.data_type.is_float and input.info.rank == 2:
        if weights.origin.transposed_from:
            return graph.op("Gemm", input, graph.transpose(weights, (1, 0)), bias)
        return graph.op("Gemm", input, weights, bias, transB=1)
    if bias and input.stored and weights.info.is_static and 0 not in weights.info.shape:
        # Only as a Gemm does ONNX Runtime add an integer bias to integer sums.
        outputs, features = weights.info.shape
        rows = _requantized(graph, graph.reshape(input, (-1, features)), input.stored.info)
        shape = graph.integers([graph.shape(input, range(input.info.rank - 1)), outputs])
        sums = graph.op("Gemm", rows, weights, bias, transB=1)
        return graph.reshape(_requantized(graph, sums, graph.layer.output.info), shape)
    product = graph.op("MatMul", input, graph.transpose(weights, (1, 0)))
    return graph.op("Add", product, bias) if bias else product


def _requantized(graph: Graph, real: Value, info: TensorInfo) -> Value:
    """Quantize and dequantize again, so that ONNX Runtime sees a tensor as quantized. Per-axis ones are left alone."""
    is_per_tensor = info.quantization and info.quantization.axis is None
    return graph.dequantize(graph.quantize(real, info).seen_as(info)) if is_per_tensor else real


@emits(L.BatchMatMulDescriptor)
def batch_matmul(graph: Graph, descriptor: L.BatchMatMulDescriptor, left: Value, right: Value) -> Value:
    def oriented(value: Value, is_transposed: bool) -> Value:
        rank = value.info.rank
        return graph.transpose(value, (*range(rank - 2), rank - 1, rank - 2)) if is_transposed and rank > 1 else value

    return graph.op("MatMul", oriented(left, descriptor.transpose_left), oriented(right, descriptor.transpose_right))


@emits(L.IntegerMatMulDescriptor)
def integer_matmul(
    graph: Graph, descriptor: L.IntegerMatMulDescriptor, left: Value, right: Value, *zero_points: Value | None
) -> Value:
    # ONNX Runtime takes one zero point on the left, and one or a row of them on the right.
    counts: tuple[list[Dim], ...] = [1], [1, right.info.shape[-1]]
    is_usual = all(
        each is None or (each.info.rank <= 1 and each.data_type is operand.data_type and each.info.size in sizes)
        for each, operand, sizes in zip(zero_points, (left, right), counts, strict=True)
    )
    if is_usual and (right.info.rank == 2 or not zero_points[1] or zero_points[1].info.size == 1):
        return graph.ops("MatMulInteger", left, right, *zero_points, outputs=[DataType.INT32])[0]
    steps = [
        graph.op("Sub", graph.cast(operand, DataType.INT32), graph.cast(point, DataType.INT32))
        if point
        else graph.cast(operand, DataType.INT32)
        for operand, point in zip((left, right), zero_points, strict=True)
    ]
    return graph.op("MatMul", *steps)


@emits(L.AttentionDescriptor)
def attention(
    graph: Graph, descriptor: L.AttentionDescriptor, query: Value, key: Value, value: Value, mask: Value | None
) -> Value:
    graph.require(23, "Attention")
    if query.data_type is DataType.FLOAT64 or not query.data_type is key.data_type is value.data_type:
        raise Refusal("ONNX Runtime has no Attention for these types")
    if descriptor.align_to_end or descriptor.zero_nan_weights:
        raise Refusal("ONNX's Attention keeps NaN weights, and aligns to the end only after past keys")
    if mask:
        # The operator pads a short mask rather than broadcast it, and a query that sees nothing gives zeros.
        covers = dims.same_shape(mask.info.shape[-2:], (query.info.shape[2], key.info.shape[2]))
        hides = descriptor.zero_blind_queries and descriptor.mask_fill == -math.inf
        if not (covers and hides and mask.data_type in (DataType.BOOL, query.data_type)):
            raise Refusal("ONNX's Attention reads this mask in another way")
    if descriptor.scale is not None and descriptor.scale <= 0:
        raise Refusal("ONNX's Attention takes the root of its scale")
    return graph.op(
        "Attention",
        query,
        key,
        value,
        mask,
        scale=descriptor.scale,
        softcap=descriptor.softcap,
        is_causal=int(descriptor.causal) or None,
    )


@decomposes(L.AttentionDescriptor)
def alignment_as_mask(
    descriptor: L.AttentionDescriptor, query: OutputSlot, key: OutputSlot, value: OutputSlot, mask: OutputSlot | None
) -> OutputSlot | None:
    """Hide the later keys by a mask, where `causal` is aligned to the end."""
    if not descriptor.align_to_end or is_quantized(query, key, value, mask):
        return None
    seen = descriptor.causal_mask(query, key)
    if mask is not None:
        if descriptor.mask_fill != -math.inf:
            return None
        seen = L.logical_and(seen, mask) if mask.info.data_type is DataType.BOOL else L.where(seen, mask, -math.inf)
    return L.apply(
        descriptor.with_changes(causal=False, align_to_end=False, mask_fill=-math.inf), query, key, value, seen
    )


@emits(L.EinsumDescriptor)
def einsum(graph: Graph, descriptor: L.EinsumDescriptor, *inputs: Value) -> Value:
    """Write an Einsum with a letter for every axis, since ONNX wants each `...` to stand for equally many."""
    terms, output = descriptor.labels([each.info.rank for each in inputs])
    # ONNX does not broadcast, so an axis of size 1 that meets a longer one is left out.
    long = {term[axis] for term, x in zip(terms, inputs, strict=True) for axis, n in enumerate(x.info.shape) if n != 1}
    operands = []
    for term, each in zip(terms, inputs, strict=True):
        units = [axis for axis, size in enumerate(each.info.shape) if size == 1 and term[axis] in long]
        operands.append(graph.squeeze(each, units))
        term[:] = [label for axis, label in enumerate(term) if axis not in units]
    labels = dict.fromkeys(label for term in terms for label in term)
    spare = (letter for letter in string.ascii_letters if letter not in labels)
    letters = {label: label if label.isalpha() else next(spare, "") for label in labels}
    if not all(letters.values()):
        raise Refusal("it has more axes than there are letters; merge some")
    *left, right = ("".join(letters[label] for label in term) for term in (*terms, output))
    return graph.op("Einsum", *operands, equation=f"{','.join(left)}->{right}")


@emits(L.DeterminantDescriptor)
def determinant(graph: Graph, descriptor: L.DeterminantDescriptor, input: Value) -> Value:
    return graph.op("Det", input)


@decomposes(L.GroupedMatMulDescriptor)
def product_with_every_group(
    descriptor: L.GroupedMatMulDescriptor,
    input: OutputSlot,
    weights: OutputSlot,
    groups: OutputSlot,
    bias: OutputSlot | None,
) -> OutputSlot | None:
    """Multiply each row by every group, and pick from that. It takes far less memory than gathering the weights."""
    if is_quantized(input, weights, bias):
        return None
    products = L.transpose(L.batch_matmul(typed_like(weights, input), input, transpose_right=True), (2, 0, 1))
    products = products + typed_like(bias, input) if bias is not None else products
    return L.gather_nd(products, L.expand_dims(groups, -1), batch_dims=1)


@decomposes(L.AdjugateDescriptor)
def adjugate_from_minors(descriptor: L.AdjugateDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Compute element (i, j) as (-1) ** (i + j) times the determinant without row j and column i."""
    if input.info.quantization:
        return None
    left_out, kept = L.expand_dims(positions(input, -1), 1), L.arange(0, axis_size(input, -1) - 1)
    others, lead = L.where(kept < left_out, kept, kept + 1), input.info.rank - 2
    minors = L.gather(L.gather(input, others, -2), others, -1)
    minors = L.transpose(minors, (*range(lead), lead + 2, lead, lead + 1, lead + 3))
    return L.determinant(minors) * typed_like(1 - (left_out + positions(input, -1)) % 2 * 2, input)
