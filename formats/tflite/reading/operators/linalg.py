"""Converts matrix products, and SVDF."""

from netwright import layers as L
from netwright.core import DataType, OutputSlot, dims, require
from netwright.formats.tflite.reading.hybrid import hybrid_operands, real_weights, weighted_operands
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.reading.packed import packed_floats


@converts("FULLY_CONNECTED")
def fully_connected(node: Node) -> OutputSlot:
    node.choice("weights_format", ["DEFAULT"])
    if node.option("quant_spec"):
        node.refuse("a quant_spec, which gives it arithmetic of its own")
    input, has_blocks = node.input(), any(each and each.blocks for each in node.operator.inputs)
    packed = packed_floats(node, 1) if input.info.data_type is DataType.FLOAT32 else None
    if has_blocks and packed is None:
        node.refuse(f"blockwise weights and an input of {input.info.data_type}")
    shape = (node.input(1) if packed is None else packed).info.shape
    require(len(shape) == 2, "its weights must be a matrix")
    if not node.option("keep_num_dims") and (input.info.rank != 2 or dims.differ(input.info.shape[1], shape[1])):
        input = L.reshape(input, (-1, shape[1]))
    asymmetric = has_blocks or bool(node.option("asymmetric_quantize_inputs"))
    input, weights, bias, requantize = weighted_operands(node, input, (-1,), asymmetric=asymmetric, packed=packed)
    return node.activated(L.fully_connected(input, weights, bias, requantize=requantize))


@converts("BATCH_MATMUL")
def batch_matmul(node: Node) -> OutputSlot:
    flip_x, flip_y = bool(node.option("adj_x")), bool(node.option("adj_y"))
    if node.declared_output().data_type is DataType.INT32 and node.input().info.data_type is DataType.INT8:
        if flip_x or flip_y or any(each.info.quantization for each in node.inputs):
            node.refuse("int32 sums of operands that are transposed or have a scale")
        return L.integer_matmul(node.input(0), node.input(1))
    axes, asymmetric = (-2 if flip_x else -1,), bool(node.option("asymmetric_quantize_inputs"))
    left, right = hybrid_operands(node.input(0), node.input(1), axes, asymmetric=asymmetric)
    return L.batch_matmul(left, right, transpose_left=flip_x, transpose_right=flip_y, requantize=node.requantization())


@converts("SVDF")
def svdf(node: Node) -> OutputSlot:
    """Compute features, and filter each over time. A filter remembers its latest features, oldest first."""
    if node.input().info.quantization:
        node.refuse("a quantized input")
    asymmetric, rank = bool(node.option("asymmetric_quantize_inputs")), node.option("rank")
    features = L.fully_connected(*hybrid_operands(node.input(), node.input(1), (-1,), asymmetric=asymmetric))
    over_time, state = real_weights(node.input(2)), node.input(4)
    filters, memory = node.size(over_time, 0), node.size(over_time, 1)
    kept = L.strided_slice(L.reshape(state, (-1, filters, memory)), [1], [memory], axes=[2])
    history = L.concat([kept, L.expand_dims(features, 2)], 2)
    node.write_variable(4, L.reshape(history, state.info.shape))
    sums = L.reduce_sum(L.reshape(history * over_time, (-1, filters // rank, rank * memory)), 2)
    return node.activated(sums + bias if (bias := node.optional(3)) is not None else sums)
