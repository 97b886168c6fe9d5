"""Writes NonMaxSuppression, and builds TFLite's two layers for choosing boxes from it or from a Loop."""

import numpy as np

from netwright import layers as L
from netwright.core import Array, DataType, OutputSlot
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.gather import as_vector
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import decomposes, emits
from netwright.layers.tensor.shorthands import axis_size, positions, typed_like, widened
from netwright.strategies.decompositions.helpers import is_quantized, sliced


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


def _just_below(threshold: float) -> Array:
    """Return the float32 before a threshold, which turns ONNX's "above" into "at or above"."""
    return np.asarray(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def _filled_to(rows: OutputSlot, count: OutputSlot) -> OutputSlot:
    """Append rows of zeros until there are `count` rows."""
    shape = L.concat([L.reshape(count, 1), L.shape_of(rows, start=1)], 0)
    padded = L.concat([rows, L.fill(shape, np.zeros((), rows.info.data_type.numpy))], 0)
    return L.gather(padded, L.arange(0, L.reshape(count, ())))


@decomposes(L.PaddedNonMaxSuppressionDescriptor)
def padded_suppression(
    descriptor: L.PaddedNonMaxSuppressionDescriptor,
    boxes: OutputSlot,
    scores: OutputSlot,
    max_boxes: OutputSlot,
    iou_threshold: OutputSlot,
    score_threshold: OutputSlot | None,
    soft_sigma: OutputSlot | None,
) -> list[OutputSlot] | None:
    """Build hard suppression from a NonMaxSuppression, whose results are padded with zeros."""
    if is_quantized(boxes, scores, iou_threshold, score_threshold, soft_sigma):
        return None
    if soft_sigma is not None and (soft_sigma.constant is None or soft_sigma.constant.any()):
        return None
    overlap, count = L.cast(iou_threshold, DataType.FLOAT32), L.cast(max_boxes, DataType.INT64)
    limit = L.where(overlap > 0.0, count, L.minimum(count, 1))  # every overlap is at least 0
    rows = L.non_max_suppression(
        L.expand_dims(boxes, 0),
        L.expand_dims(scores, (0, 1)),
        limit,
        overlap * _just_below(1),  # the float before it
        np.array(-np.inf, np.float32) if score_threshold is None else score_threshold,
    )
    chosen = L.gather(rows, 2, axis=1)
    indices, found = (L.cast(each, DataType.INT32) for each in (chosen, axis_size(chosen, 0)))
    return [_filled_to(indices, count), _filled_to(L.gather(scores, chosen), count), found]


def _overlaps(box: OutputSlot, others: OutputSlot) -> OutputSlot:
    """Compute the intersection over union of boxes whose corners are in order. It is 0 for one without area."""
    (low, high), (lows, highs) = L.split(box, 2, 0), L.split(others, 2, 1)
    spans = high - low, highs - lows, L.maximum(L.minimum(high, highs) - L.maximum(low, lows), 0.0)
    area, areas, shared = (L.reduce_product(each, -1) for each in spans)
    return L.where((area > 0.0) & (areas > 0.0), shared / (area + areas - shared), 0.0)


def _visit_the_best(_: OutputSlot, *slots: OutputSlot) -> list[OutputSlot]:
    """Take one step of soft suppression.

    The best box left meets those chosen since its last turn, and is chosen if that leaves its score as it was.
    """
    keys, compared, chosen, kept, count, corners, overlap, floor, rate, limit = slots
    top, places = L.argmax(keys), positions(chosen, 0)
    key, recent = L.gather(keys, top), (places >= L.gather(compared, top)) & (places < count)
    overlaps = L.where(recent, _overlaps(L.gather(corners, top), L.gather(corners, chosen)), 0.0)
    survives = ~L.reduce_any(recent & (overlaps >= overlap))
    score = key * L.reduce_product(L.exp(rate * overlaps * overlaps))
    is_chosen, is_top = survives & L.equal(score, key), L.equal(positions(keys, 0), top)
    place, total = is_chosen & L.equal(places, count), count + typed_like(is_chosen, count)
    keys = L.where(is_top, L.where(survives & (score > floor), score, -np.inf), keys)
    goes_on = (total < limit) & L.reduce_any(keys > floor)
    compared, chosen, kept = L.where(is_top, count, compared), L.where(place, top, chosen), L.where(place, score, kept)
    return [goes_on, keys, compared, chosen, kept, total]


@decomposes(L.PaddedNonMaxSuppressionDescriptor)
def soft_suppression(
    descriptor: L.PaddedNonMaxSuppressionDescriptor,
    boxes: OutputSlot,
    scores: OutputSlot,
    max_boxes: OutputSlot,
    *limits: OutputSlot | None,
) -> list[OutputSlot] | None:
    """Build suppression that lowers scores as a Loop."""
    if is_quantized(boxes, scores, *limits):
        return None
    keys = widened(scores)
    overlap, floor, sigma = (
        typed_like(L.reshape(each, ()) if each is not None else keys.network.add_constant(np.float32(default)), keys)
        for each, default in zip(limits, (0, -np.inf, 0), strict=True)
    )
    first, second = L.split(typed_like(boxes, keys), 2, 1)
    corners = L.concat([L.minimum(first, second), L.maximum(first, second)], 1)
    size, eligible = L.reshape(L.cast(max_boxes, DataType.INT64), 1), keys > floor
    limit = L.minimum(L.reduce_sum(L.cast(eligible, DataType.INT64)), L.reshape(size, ()))
    none = L.fill(size, 0)
    *_, chosen, kept, count = L.loop(
        _visit_the_best,
        [L.where(eligible, keys, -np.inf), L.fill(L.shape_of(keys), 0), none, typed_like(none, keys), np.int64(0)],
        [corners, overlap, floor, L.where(sigma > 0.0, -0.5 / sigma, 0.0), limit],
        condition=limit > 0,
    )
    return [L.cast(chosen, DataType.INT32), typed_like(kept, scores), L.cast(count, DataType.INT32)]


def _corners(options: L.DetectionPostProcessDescriptor, encodings: OutputSlot, anchors: OutputSlot) -> OutputSlot:
    """Decode the boxes against their anchors. Centres and sizes are worked out in float64, and corners in float32."""
    steps = L.cast(encodings, DataType.FLOAT64) / np.array(options.scales, np.float32).astype(np.float64)
    (shifts, growths), (places, sizes) = L.split(steps, 2, 1), L.split(L.cast(anchors, DataType.FLOAT64), 2, 1)
    centres, halves = (L.cast(x, DataType.FLOAT32) for x in (shifts * sizes + places, 0.5 * L.exp(growths) * sizes))
    return L.concat([centres - halves, centres + halves], 1)


def _survivors(
    options: L.DetectionPostProcessDescriptor, corners: OutputSlot, scores: OutputSlot, limit: int
) -> OutputSlot:
    """Suppress by scores of shape [classes, boxes], and return a row (0, class, box) for each box that is kept."""
    low, high = L.split(corners, 2, 1)
    boxes = L.concat([low, L.maximum(low, high)], 1)  # one that is inside out overlaps nothing
    thresholds = np.array(options.iou_threshold, np.float32), _just_below(options.score_threshold)
    return L.non_max_suppression(L.expand_dims(boxes, 0), L.expand_dims(scores, 0), limit, *thresholds)


def _table(corners: OutputSlot, classes: OutputSlot, scores: OutputSlot) -> OutputSlot:
    """Join the detections into rows of four coordinates, a class and a score."""
    return L.concat([corners, L.expand_dims(L.cast(classes, DataType.FLOAT32), -1), L.expand_dims(scores, -1)], -1)


def _by_class(options: L.DetectionPostProcessDescriptor, corners: OutputSlot, scores: OutputSlot) -> OutputSlot:
    """Suppress within each class, and keep the best detections of all classes."""
    scores = L.transpose(scores, (1, 0))
    rows = _survivors(options, corners, scores, min(options.detections_per_class, options.max_detections))
    pairs = sliced(rows, -1, 1, None)
    best, order = L.top_k(L.gather_nd(scores, pairs), L.minimum(axis_size(rows, 0), options.max_detections))
    classes, boxes = L.unstack(L.gather(pairs, order), 1)
    return _table(L.gather(corners, boxes), classes, best)


def _by_box(options: L.DetectionPostProcessDescriptor, corners: OutputSlot, scores: OutputSlot) -> OutputSlot:
    """Suppress by each box's best score, and keep the best classes of each box that is left."""
    rows = _survivors(options, corners, L.expand_dims(L.reduce_max(scores, 1), 0), options.max_detections)
    boxes, wanted = L.gather(rows, 2, axis=1), options.max_classes_per_detection
    count = min(wanted, options.num_classes)
    best, classes = L.top_k(L.gather(scores, boxes), count)
    table = _table(L.stack([L.gather(corners, boxes)] * count, 1), classes, best)
    return L.pad(table, [(0, 0), (0, wanted - count), (0, 0)]) if wanted > count else table


@decomposes(L.DetectionPostProcessDescriptor)
def detection_post_process(options: L.DetectionPostProcessDescriptor, *inputs: OutputSlot) -> list[OutputSlot] | None:
    """Decode the boxes, choose among them with a NonMaxSuppression, and pad the results with zeros."""
    if is_quantized(*inputs):
        return None
    encodings, scores, anchors = inputs
    corners = _corners(options, sliced(L.squeeze(encodings, 0), -1, 0, 4), anchors)
    scores = sliced(L.squeeze(L.cast(scores, DataType.FLOAT32), 0), -1, -options.num_classes, None)
    found = (_by_class if options.use_regular_nms else _by_box)(options, corners, scores)
    rows = options.max_detections * options.max_classes_per_detection
    count = found.network.add_constant(np.int64(rows if options.use_regular_nms else options.max_detections))
    boxes, classes, best = L.split(L.reshape(_filled_to(found, count), (1, rows, 6)), [4, 1, 1], 2)
    return [boxes, L.squeeze(classes, 2), L.squeeze(best, 2), L.cast(L.shape_of(found, end=1), DataType.FLOAT32)]
