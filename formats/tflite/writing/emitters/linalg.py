"""Writes matrix products."""

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.guards import check_alike, check_filled, check_rank, check_type, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT, SIGNED, XNNPACK_RANK
from netwright.formats.tflite.writing.packed import set_version
from netwright.formats.tflite.writing.registry import emits
from netwright.formats.tflite.writing.weights import bias_of, check_weighted, packed_operands, weighted_operands


@emits(L.FullyConnectedDescriptor)
def fully_connected(graph: Graph, layer: Layer, descriptor: L.FullyConnectedDescriptor) -> None:
    check_weighted(layer, takes_offset=True)
    check_filled(layer.source(1))
    check_rank(layer.source(), XNNPACK_RANK)
    packed = packed_operands(graph, layer)
    input, weights, is_asymmetric = packed or weighted_operands(graph, layer, (-1,), False, True)
    operands = [input, weights, None if layer.sources[2] is None else bias_of(graph, layer)]
    options = {"keep_num_dims": input.info.rank != 2, "asymmetric_quantize_inputs": is_asymmetric}
    operator = graph.add("FULLY_CONNECTED", operands, layer.outputs, **options)
    if packed:
        set_version(operator, layer.source(1).layer)


@emits(L.IntegerMatMulDescriptor)
def integer_matmul(graph: Graph, layer: Layer, descriptor: L.IntegerMatMulDescriptor) -> None:
    refuse_unless(len(layer.connected_sources) == 2, "LiteRT's kernel takes no computed zero points")
    for slot in (layer.source(0), layer.source(1)):
        check_type(slot, DataType.INT8)
        check_rank(slot, 5, 2)
    graph.add("BATCH_MATMUL", layer.sources[:2], layer.outputs)


@emits(L.BatchMatMulDescriptor)
def batch_matmul(graph: Graph, layer: Layer, descriptor: L.BatchMatMulDescriptor) -> None:
    for slot in (layer.source(0), layer.source(1)):
        check_type(slot, *FLOAT, quantized=SIGNED)
        check_alike(layer, slot)
        check_filled(slot)
        check_rank(slot, 5, 2)
    left, right, is_asymmetric = weighted_operands(
        graph, layer, (-2 if descriptor.transpose_left else -1,), False, True
    )
    flips = {"adj_x": descriptor.transpose_left, "adj_y": descriptor.transpose_right}
    graph.add("BATCH_MATMUL", [left, right], layer.outputs, asymmetric_quantize_inputs=is_asymmetric, **flips)
