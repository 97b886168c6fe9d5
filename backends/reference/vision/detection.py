"""Chooses among scored boxes that overlap."""

import heapq
import math

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, require


@ref_workload(L.NonMaxSuppressionDescriptor)
class RefNonMaxSuppressionWorkload(RefWorkload[L.NonMaxSuppressionDescriptor]):
    def compute(
        self, boxes: Array, scores: Array, max_boxes: Array, iou_threshold: Array, score_threshold: Array | None
    ) -> Array:
        overlap = _overlap_limit(iou_threshold)
        corners = _around(boxes[..., :2], boxes[..., 2:] / 2) if self.parameters.center_boxes else _ordered(boxes)
        eligible = np.ones(scores.shape, bool) if score_threshold is None else scores > score_threshold.item()
        rows = [
            (image, kind, box)
            for image, kind in np.ndindex(scores.shape[:2])
            for box in _survivors(corners[image], scores[image, kind], eligible[image, kind], overlap, max_boxes.item())
        ]
        return np.array(rows, np.int64).reshape(-1, 3)


@attrs.define
class _Entry:
    """An item of a heap. Only keys are compared, so equals leave `heapq` in the order that they leave LiteRT's."""

    key: float
    index: int
    compared: int = 0
    """How many of the chosen boxes have already had their effect on this one."""

    def __lt__(self, other: "_Entry") -> bool:
        return self.key < other.key


@ref_workload(L.PaddedNonMaxSuppressionDescriptor)
class RefPaddedNonMaxSuppressionWorkload(RefWorkload[L.PaddedNonMaxSuppressionDescriptor]):
    """Takes boxes from a heap. A score decays only when its box comes to the top, which is chosen if it then stays."""

    def compute(
        self,
        boxes: Array,
        scores: Array,
        max_boxes: Array,
        iou_threshold: Array,
        score_threshold: Array | None,
        soft_sigma: Array | None,
    ) -> tuple[Array, ...]:
        corners, overlap = _ordered(boxes), _overlap_limit(iou_threshold)
        floor = -math.inf if score_threshold is None else score_threshold.item()
        sigma = 0 if soft_sigma is None else soft_sigma.item()
        require(sigma >= 0, f"soft_sigma must not be negative, but is {sigma}")
        heap: list[_Entry] = []
        for index in np.flatnonzero(scores > floor):
            heapq.heappush(heap, _Entry(-scores[index], int(index)))
        chosen, kept = np.zeros(max_boxes.item(), np.int32), np.zeros(max_boxes.item(), scores.dtype)
        count, limit = 0, min(len(heap), len(chosen))
        while heap and count < limit:
            top = heapq.heappop(heap)
            overlaps = _iou(corners[top.index], corners[chosen[top.compared : count][::-1]])
            if np.any(overlaps >= overlap):
                continue
            decays = np.exp(-0.5 / sigma * overlaps * overlaps) if sigma else ()
            score, compared = math.prod(decays, start=-top.key), count
            if score == -top.key:
                chosen[count], kept[count] = top.index, score
                count += 1
            if score > floor:  # a chosen box returns too, as in LiteRT, where that decides the order of equals
                heapq.heappush(heap, _Entry(-score, top.index, compared))
        return chosen, kept, np.array(count)


@ref_workload(L.DetectionPostProcessDescriptor)
class RefDetectionPostProcessWorkload(RefWorkload[L.DetectionPostProcessDescriptor]):
    def compute(self, encodings: Array, scores: Array, anchors: Array) -> tuple[Array, ...]:
        options = self.parameters
        corners, scores = self._decoded(encodings[0, :, :4], anchors), scores[0, :, -options.num_classes :]
        found = self._by_class(corners, scores) if options.use_regular_nms else self._by_box(corners, scores)
        table = np.zeros((1, options.max_detections * options.max_classes_per_detection, 6), np.float32)
        step = 1 if options.use_regular_nms else options.max_classes_per_detection
        for place, (box, kinds) in enumerate(found):
            for row, kind in enumerate(kinds, place * step):
                table[0, row] = *corners[box], kind, scores[box, kind]
        return table[..., :4], table[..., 4], table[..., 5], np.array([len(found)])

    def _decoded(self, encodings: Array, anchors: Array) -> Array:
        """Turn encodings into corners. Centres and sizes are worked out in float64, and corners in float32."""
        steps = encodings.astype(np.float64) / np.array(self.parameters.scales, np.float32)
        centres = steps[:, :2] * anchors[:, 2:] + anchors[:, :2]
        halves = 0.5 * np.exp(steps[:, 2:]) * anchors[:, 2:]
        return _around(centres.astype(np.float32), halves.astype(np.float32))

    def _suppress(self, corners: Array, scores: Array, limit: int) -> list[int]:
        eligible = scores >= np.float32(self.parameters.score_threshold)
        return _survivors(corners, scores, eligible, self.parameters.iou_threshold, limit)

    def _by_class(self, corners: Array, scores: Array) -> list[tuple[int, list[int]]]:
        """Suppress each class alone, and return the best (box, [class]) pairs of all."""
        limit = min(self.parameters.detections_per_class, self.parameters.max_detections)
        found = [(box, [kind]) for kind, each in enumerate(scores.T) for box in self._suppress(corners, each, limit)]
        return sorted(found, key=lambda pair: -scores[pair[0], pair[1][0]])[: self.parameters.max_detections]

    def _by_box(self, corners: Array, scores: Array) -> list[tuple[int, list[int]]]:
        """Suppress once, by each box's best score, and return (box, its best classes) pairs."""
        boxes = self._suppress(corners, scores.max(axis=1), self.parameters.max_detections)
        return [(box, _best(scores[box], self.parameters.max_classes_per_detection)) for box in boxes]


def _best(scores: Array, count: int) -> list[int]:
    """The indices of the highest scores, highest first: a heap selection, which orders equals as LiteRT does."""
    entries = [_Entry(score, index) for index, score in enumerate(scores.tolist())]
    heap = entries[:count]
    heapq.heapify(heap)
    for entry in entries[count:]:
        heapq.heappushpop(heap, entry)
    return [heapq.heappop(heap).index for _ in entries[:count]][::-1]


def _survivors(corners: Array, scores: Array, eligible: Array, overlap: float, limit: int) -> list[int]:
    """Greedy suppression: take the best box that is left, and drop those that overlap it too much."""
    left = np.flatnonzero(eligible)
    left = left[np.argsort(-scores[left], kind="stable")]
    chosen: list[int] = []
    while len(left) and len(chosen) < limit:
        chosen.append(int(left[0]))
        left = left[1:][~(_iou(corners[left[0]], corners[left[1:]]) > overlap)]
    return chosen


def _iou(box: Array, others: Array) -> Array:
    """Intersection over union; 0 for a box without area."""
    area, areas = np.prod(box[2:] - box[:2]), np.prod(others[:, 2:] - others[:, :2], axis=1)
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(min=0).prod(axis=1)
    return np.where((area > 0) & (areas > 0), shared / (area + areas - shared), 0)


def _around(centres: Array, halves: Array) -> Array:
    """The corners of boxes with these centres and half sizes."""
    return np.concatenate([centres - halves, centres + halves], axis=-1)


def _ordered(boxes: Array) -> Array:
    """Any two opposite corners as the lowest and the highest."""
    first, second = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)


def _overlap_limit(iou_threshold: Array) -> float:
    limit = float(iou_threshold.item())
    require(0 <= limit <= 1, f"iou_threshold must lie from 0 to 1, but is {limit}")
    return limit
