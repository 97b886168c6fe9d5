"""Builds NonMaxSuppression from LiteRT's kernel, which takes one class of one image."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.tflite.writing.registry import decomposes
from netwright.strategies.decompositions.registry import Results

_NEXT_FLOAT = 0.75 * 2.0**-23
"""A float32 plus this share of it rounds to the next one."""


@decomposes(L.NonMaxSuppressionDescriptor)
def suppress_class_by_class(
    descriptor: L.NonMaxSuppressionDescriptor,
    boxes: OutputSlot,
    scores: OutputSlot,
    max_boxes: OutputSlot,
    overlap: OutputSlot,
    floor: OutputSlot | None,
) -> Results:
    """Loop over the images and the classes, with a padded suppression for each."""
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
    """Build the loop's body, which appends a row (image, class, box) for each box that it keeps."""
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
