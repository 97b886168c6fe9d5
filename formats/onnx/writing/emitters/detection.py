"""Choosing among boxes. TFLite's two layers are rewritten."""

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.converting import Refusal
from netwright.formats.onnx.writing.emitters.gathering import as_vector
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits


@emits(L.NonMaxSuppressionDescriptor)
def non_max_suppression(
    graph: Graph,
    descriptor: L.NonMaxSuppressionDescriptor,
    boxes: Value,
    scores: Value,
    max_boxes: Value,
    *thresholds: Value | None,
) -> Value:
    if DataType.FLOAT64 in (boxes.data_type, scores.data_type):
        raise Refusal("ONNX's NonMaxSuppression works in float32; cast the boxes and the scores")
    return graph.op(
        "NonMaxSuppression",
        *(graph.cast(each, DataType.FLOAT32) for each in (boxes, scores)),
        as_vector(graph, max_boxes, DataType.INT64),
        *(each and as_vector(graph, each, DataType.FLOAT32) for each in thresholds),
        center_point_box=int(descriptor.center_boxes),
    )
