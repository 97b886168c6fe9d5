"""Writes comparisons, logic, bit operations and Where."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.tflite.rounding import is_8_bit, rounding_matters
from netwright.formats.tflite.writing.graph import Graph, number
from netwright.formats.tflite.writing.guards import check_rank, check_type, refuse_unless
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, INDICES, MOVABLE, UP_TO_32_BITS
from netwright.formats.tflite.writing.operands import widened
from netwright.formats.tflite.writing.registry import emits

_BROADCAST_RANK = 8


@emits(L.ComparisonDescriptor)
def compare(graph: Graph, layer: Layer, descriptor: L.ComparisonDescriptor) -> None:
    check_rank(layer.output, _BROADCAST_RANK)
    name, slots = descriptor.operation.name, [layer.source(0), layer.source(1)]
    types = (*FLOAT, *INDICES, *[DataType.BOOL] * (name in ("EQUAL", "NOT_EQUAL")))
    if any(slot.info.quantization for slot in slots):
        left, right = (slot.info for slot in slots)
        fits = all(is_8_bit(info) and info.quantization and info.quantization.scale < 1 for info in (left, right))
        refuse_unless(fits and not rounding_matters(left, right), "LiteRT rounds what it compares; dequantize it")
        types = BYTES
    graph.add(name, [widened(graph, slot, *types) for slot in slots], layer.outputs)


@emits(L.LogicalBinaryDescriptor)
def logical(graph: Graph, layer: Layer, descriptor: L.LogicalBinaryDescriptor) -> None:
    check_rank(layer.output, _BROADCAST_RANK)
    name = descriptor.operation.name
    graph.add("NOT_EQUAL" if name == "XOR" else f"LOGICAL_{name}", layer.sources, layer.outputs)


@emits(L.WhereDescriptor)
def where(graph: Graph, layer: Layer, descriptor: L.WhereDescriptor) -> None:
    check_rank(layer.output, _BROADCAST_RANK)
    choices = [widened(graph, layer.source(index), *MOVABLE, DataType.BOOL, DataType.UINT32) for index in (1, 2)]
    graph.add_as("SELECT_V2", [layer.source(), *choices], layer.output, choices[0].info.data_type)


@emits(L.BitwiseBinaryDescriptor)
def bitwise(graph: Graph, layer: Layer, descriptor: L.BitwiseBinaryDescriptor) -> None:
    check_type(layer.source(), *UP_TO_32_BITS)
    check_rank(layer.output, _BROADCAST_RANK)
    if descriptor.operation is L.BitwiseOperation.XOR:
        graph.add("BITWISE_XOR", layer.sources, layer.outputs)
        return
    refuse_unless(
        descriptor.operation is L.BitwiseOperation.SHIFT_RIGHT, f"no operator computes {descriptor.operation}"
    )
    values, amounts, kind = graph.tensor(layer.source()), layer.source(1), layer.output.info.data_type
    most = 8 * kind.numpy.itemsize - 1
    if amounts.constant is not None and np.all((amounts.constant >= 0) & (amounts.constant <= most)):
        graph.add("RIGHT_SHIFT", layer.sources, layer.outputs)
        return
    # The kernel leaves a longer or a negative shift undefined.
    wide = widened(graph, amounts, *INDICES)
    clamped = graph.elementwise("MINIMUM", wide, number(most, wide.info.data_type))
    fits = graph.elementwise("EQUAL", graph.elementwise("MAXIMUM", clamped, number(0, wide.info.data_type)), wide)
    if kind.numpy.kind == "u":
        values = graph.elementwise("SELECT_V2", fits, values, number(0, kind))
    safe = graph.elementwise("SELECT_V2", fits, graph.tensor(amounts), number(most, kind))
    graph.add("RIGHT_SHIFT", [values, safe], layer.outputs)
