"""Running totals along an axis."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import (
    Layer,
    OutputSlot,
)
from netwright.formats.tflite.writing.graph import Graph, ints
from netwright.formats.tflite.writing.limits import (
    FLOAT,
    INDICES,
    refuse_unless,
)
from netwright.formats.tflite.writing.operands import (
    add_as,
    count,
    widened,
)
from netwright.formats.tflite.writing.registry import emits, rewrites
from netwright.formats.writing.rewrites import Results
from netwright.layers.checks import axis_of


@emits(L.CumulativeDescriptor)
def cumulative(graph: Graph, layer: Layer, descriptor: L.CumulativeDescriptor) -> None:
    refuse_unless(descriptor.operation is L.CumulativeOperation.SUM, "LiteRT accumulates only sums; fix the axis")
    input, computed = widened(graph, layer.source(), *FLOAT, *INDICES), layer.inputs["computed_axis"].source
    axis = count(graph, computed) if computed else ints(descriptor.axis)
    options = {"exclusive": descriptor.exclusive, "reverse": descriptor.reverse}
    add_as(graph, "CUMSUM", [input, axis], layer.output, input.info.data_type, **options)


@rewrites(L.CumulativeDescriptor)
def as_a_scan(descriptor: L.CumulativeDescriptor, input: OutputSlot, computed: OutputSlot | None) -> Results | None:
    stated = computed.constant if computed else np.array(descriptor.axis)
    if descriptor.operation is L.CumulativeOperation.SUM or input.info.quantization or stated is None:
        return None
    axis = axis_of(int(stated.item()), input.info.rank)
    is_product = descriptor.operation is L.CumulativeOperation.PRODUCT

    def step(total: OutputSlot, next_slice: OutputSlot) -> list[OutputSlot]:
        updated = total * next_slice if is_product else _log_add_exp(total, next_slice)
        return [updated, total if descriptor.exclusive else updated]

    shape = L.gather(L.shape_of(input), np.delete(np.arange(input.info.rank), axis))
    first = L.fill(shape, np.array(1 if is_product else -math.inf, input.info.data_type.numpy))
    turned = [0] * descriptor.reverse
    return L.scan(
        step, [first], [input], axes=axis, result_axes=axis, reversed_sequences=turned, reversed_results=turned
    )[1]


def _log_add_exp(a: OutputSlot, b: OutputSlot) -> OutputSlot:
    distance = L.where(L.equal(a, b), 0.0, abs(a - b))  # equal infinities have none
    return L.maximum(a, b) + L.log1p(L.exp(-distance))
