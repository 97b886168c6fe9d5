"""Running totals."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.converting import Refusal
from netwright.formats.onnx.writing.emitters.gathering import as_scalar
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits

_OPERATORS = {L.CumulativeOperation.SUM: "CumSum", L.CumulativeOperation.PRODUCT: "CumProd"}


@emits(L.CumulativeDescriptor)
def cumulative(graph: Graph, descriptor: L.CumulativeDescriptor, input: Value, computed_axis: Value | None) -> Value:
    if descriptor.operation not in _OPERATORS:
        raise Refusal("ONNX has no running log-sum-exp along a computed axis; make the axis a number")
    axis = as_scalar(graph, computed_axis, DataType.INT64) if computed_axis else np.int64(descriptor.axis)
    flags = {"exclusive": int(descriptor.exclusive), "reverse": int(descriptor.reverse)}
    return graph.op(_OPERATORS[descriptor.operation], input, axis, **flags)
