"""Choosing among scored boxes."""

import math
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.tflite.writing.graph import Graph, Tensor
from netwright.formats.tflite.writing.limits import FLOAT, check_type
from netwright.formats.tflite.writing.operands import count, number, scalar, widened
from netwright.formats.tflite.writing.registry import emits, rewrites
from netwright.strategies.decompositions.registry import Results

_NEXT_FLOAT = 0.75 * 2.0**-23
"""A float32 plus this share of it rounds to the next one."""


@emits(L.DetectionPostProcessDescriptor)
def post_process(graph: Graph, layer: Layer, descriptor: L.DetectionPostProcessDescriptor) -> None:
    options = {
        "num_classes": descriptor.num_classes,
        "max_detections": descriptor.max_detections,
        "max_classes_per_detection": descriptor.max_classes_per_detection,
        "detections_per_class": descriptor.detections_per_class,
        "nms_score_threshold": float(descriptor.score_threshold),
        "nms_iou_threshold": float(descriptor.iou_threshold),
        "use_regular_nms": descriptor.use_regular_nms,
        **{f"{axis}_scale": float(scale) for axis, scale in zip("yxhw", descriptor.scales, strict=True)},
    }
    inputs = [widened(graph, layer.source(index), *FLOAT) for index in range(3)]
    encodings, scores, anchors = (_bytes_behind(graph, layer.source(index)) for index in range(3))
    inputs[1] = scores or inputs[1]
    if encodings and anchors and encodings.info.shape[-1] == 4:
        inputs[0], inputs[2] = encodings, anchors
    operator = graph.add("TFLite_Detection_PostProcess", inputs, layer.outputs)
    operator.is_custom, operator.custom_options = True, bytes(flexbuffers.Dumps(options))


def _bytes_behind(graph: Graph, slot: OutputSlot) -> Tensor | None:
    """The kernel dequantizes uint8 itself."""
    if not isinstance(slot.layer.descriptor, L.DequantizeDescriptor) or slot.info.data_type not in FLOAT:
        return None
    info = slot.layer.source().info
    fits = info.data_type is DataType.UINT8 and info.quantization and info.quantization.axis is None
    return graph.tensor(slot.layer.source()) if fits else None


@emits(L.PaddedNonMaxSuppressionDescriptor)
def padded_suppression(graph: Graph, layer: Layer, descriptor: L.PaddedNonMaxSuppressionDescriptor) -> None:
    check_type(layer.source(1), *FLOAT)
    overlap, floor, sigma = (
        None if slot is None else scalar(graph, widened(graph, slot, *FLOAT)) for slot in layer.sources[3:]
    )
    inputs = widened(graph, layer.source(), *FLOAT), layer.source(1), count(graph, layer.source(2)), overlap
    indices, scores, found = layer.outputs
    floor = floor or number(-math.inf, DataType.FLOAT32)
    if sigma or scores.is_used:
        graph.add("NON_MAX_SUPPRESSION_V5", [*inputs, floor, sigma or number(0, DataType.FLOAT32)], layer.outputs)
    else:
        graph.add("NON_MAX_SUPPRESSION_V4", [*inputs, floor], [indices, found])


@rewrites(L.NonMaxSuppressionDescriptor)
def suppress_class_by_class(
    descriptor: L.NonMaxSuppressionDescriptor,
    boxes: OutputSlot,
    scores: OutputSlot,
    max_boxes: OutputSlot,
    overlap: OutputSlot,
    floor: OutputSlot | None,
) -> Results:
    if descriptor.center_boxes:
        centres, extents = (L.gather(boxes, pair, -1) for pair in ([0, 1], [2, 3]))
        boxes = L.concat([centres - extents * 0.5, centres + extents * 0.5], -1)
    images, classes, total = L.unstack(L.shape_of(scores))
    limit = L.minimum(L.maximum(L.cast(L.reshape(max_boxes, ()), DataType.INT64), 0), total)
    # LiteRT suppresses at the threshold and not only above it. Nothing overlaps by more than 1, or without an area.
    overlap = L.reshape(overlap, ())
    boxes = L.where(overlap < 1.0, boxes, 0.0)
    overlap = L.minimum(overlap + L.maximum(overlap * _NEXT_FLOAT, float(np.finfo(np.float32).tiny)), 1.0)
    # It takes equal scores in any order, so it is given sorted boxes, with scores that count down to 0.
    order = L.top_k(scores, total)[1]
    passes = L.equal(scores, scores) if floor is None else scores > L.reshape(floor, ())
    eligible = L.reduce_sum(L.cast(passes, DataType.FLOAT32), -1, keep_dims=True)
    ranks = eligible - L.cast(L.arange(0, total), DataType.FLOAT32)
    inputs = [boxes, ranks, order, classes, limit, overlap]
    return L.loop(_suppress_one_class, [np.zeros((0, 3), np.int64)], inputs, trip_count=images * classes)[0]


def _suppress_one_class(step: OutputSlot, rows: OutputSlot, *inputs: OutputSlot) -> list[Any]:
    boxes, ranks, order, classes, limit, overlap = inputs
    step, classes = L.cast(step, DataType.INT32), L.cast(classes, DataType.INT32)
    image, kind = step // classes, step % classes
    order, ranks = (L.gather(L.gather(each, image), kind) for each in (order, ranks))
    candidates = L.gather(L.gather(boxes, image), order)
    chosen, _, found = L.padded_non_max_suppression(candidates, ranks, limit, overlap, 0.0)
    kept = L.expand_dims(L.gather(order, L.gather(chosen, L.arange(0, found))), 1)
    columns = np.array([0, 0, 1], np.int64)
    labels = L.concat([L.cast(L.stack([image, kind], 0), DataType.INT64), np.zeros(1, np.int64)], 0)
    return [np.array(True), L.concat([rows, kept * columns + labels], 0)]
