"""Defines the cases for choosing among boxes that overlap."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, quantized
from netwright.testing.cases.definitions import floats, gives

# The first two overlap by exactly a half, and the third stands alone.
_CORNERS = floats([0, 0, 2, 2], [0, 0, 2, 1], [4, 4, 6, 6])
_CENTRES = floats([1, 1, 2, 2], [1, 0.5, 2, 1], [5, 5, 2, 2])


def _suppressions() -> Iterator[Case]:
    scores = floats([[0.5, 0.75, 0.25], [0.5, 0.5, 0.5]])
    two = partial(L.non_max_suppression, max_boxes=2)
    expected = gives([[0, 0, 1], [0, 0, 0], [0, 1, 0], [0, 1, 1]])
    yield Case("non_max_suppression", [_CORNERS[None, :, [2, 1, 0, 3]], scores], two, expected)
    strict = partial(two, iou_threshold=0.4, score_threshold=0.25, center_boxes=True)
    yield Case(
        "non_max_suppression_centres", [_CENTRES[None], scores], strict, gives([[0, 0, 1], [0, 1, 0], [0, 1, 2]])
    )
    yield Case("non_max_suppression_empty", [_CORNERS[None, :0], scores[..., :0]], two, gives(np.zeros((0, 3))))

    padded, inputs = L.padded_non_max_suppression, [_CORNERS, scores[0, 0]]
    yield Case("padded_non_max_suppression", [*inputs, np.array(3)], padded, gives([1, 2, 0], [0.75, 0.25, 0], 2))
    soft = partial(padded, max_boxes=4, iou_threshold=1.0, score_threshold=0.1, soft_sigma=0.125)
    yield Case("padded_non_max_suppression_soft", inputs, soft, gives([1, 2, 0, 0], [0.75, 0.25, 0.5 / math.e, 0], 3))


def cases() -> Iterator[Case]:
    yield from _suppressions()
    detect, nothing = partial(L.detection_post_process, anchors=_CENTRES, num_classes=2), [0, 0, 0, 0]
    first, second, third = _CORNERS.tolist()
    scores, still = floats([[1, 0.5, 0.25], [1, 0.125, 0.75], [1, 0.25, 0]]), np.zeros((1, 3, 4), np.float32)

    moved = floats([nothing, nothing, [10, -5, 5 * math.log(2), 0]])
    expected = gives([[second, first, [5, 3, 9, 5], nothing]], [[1, 0, 0, 0]], [[0.75, 0.5, 0.25, 0]], [3])
    yield Case("detection_post_process", [moved, scores], partial(detect, max_detections=4), expected)

    both = partial(detect, max_detections=2, max_classes_per_detection=2, iou_threshold=0.4, score_threshold=0.3)
    expected = gives([[second, second, nothing, nothing]], [[1, 0, 0, 0]], [[0.75, 0.125, 0, 0]], [1])
    yield Case("detection_post_process_two_classes", [still, scores[..., 1:]], both, expected)

    regular = partial(detect, max_detections=4, use_regular_nms=True, detections_per_class=2, scales=(1, 1, 1, 1))
    expected = gives([[second, first, third, first]], [[1, 0, 0, 1]], [[0.75, 0.5, 0.25, 0.25]], [4])
    stored = [quantized(still + 128, 0.1, 128, np.uint8), quantized(scores * 8, 0.125, 0, np.uint8)]
    yield Case("detection_post_process_regular", stored, regular, expected)
