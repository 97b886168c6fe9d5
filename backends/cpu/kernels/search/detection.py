"""Decodes an SSD's boxes and keeps the best that do not overlap, in one task.

for class, or once with each box's best score:
    make a heap of the boxes that score enough
    for box, best first, until enough are kept:  for the kept boxes:  compare
store the best of all that were kept
"""

from typing import NamedTuple

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.typed import Typed, TypedPointer, TypedVariable
from netwright.backends.cpu.codegen.values import Index, Mask, Pointer, Vector
from netwright.backends.cpu.kernels.search.heap import Entry, Heap, sorting_key
from netwright.core import DataType, Dim


class _Box(NamedTuple):
    """The corners of a box, each in one lane."""

    top: Vector
    left: Vector
    bottom: Vector
    right: Vector

    def store(self, start: Pointer) -> None:
        for n, corner in enumerate(self):
            (start.with_lanes(1) + n).store(corner)

    def overlaps(self, other: "_Box", limit: float) -> Mask:
        """Whether the intersection over union is above `limit`. A box without area overlaps nothing."""
        first, second = ((box.bottom - box.top) * (box.right - box.left) for box in (self, other))
        height = (self.bottom.minimum(other.bottom) - self.top.maximum(other.top)).maximum(0)
        shared = height * (self.right.minimum(other.right) - self.left.maximum(other.left)).maximum(0)
        return ((first > 0) & (second > 0) & (shared / (first + second - shared) > limit)).any()


def _four(start: Pointer) -> list[Vector]:
    return [(start.with_lanes(1) + n).load() for n in range(4)]


def _counter(k: Kernel) -> TypedVariable:
    return TypedVariable(k, Typed.of(k, 0, DataType.INT64, 1))


@attrs.frozen
class Detect(KernelSpec):
    """Buffers: the boxes, their classes, their scores and their count; the encodings, all scores, the anchors."""

    layer: L.DetectionPostProcessDescriptor
    anchors: Dim
    encoding_size: Dim
    columns: Dim
    """Of the scores, with any background."""

    @property
    def cost(self) -> Dim:
        return self.anchors * self.columns * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        layer, most = self.layer, k.index(self.layer.max_detections)
        candidates, results = (Heap(k, room, DataType.FLOAT32) for room in (k.index(self.anchors), most))
        kept = k.scratch(4 * layer.max_detections)
        for _ in k.tasks(1):
            nothing = Typed.of(k, DataType.INT32.integer_range[0], DataType.INT32, 1)
            for slot in k.range(0, most):
                results.put(slot, Entry(nothing, Typed.repeating(k.index(-1), 1)))
            for kind in k.range(0, layer.num_classes if layer.use_regular_nms else 1):
                self._suppress(k, kind, candidates, kept, results)
            self._report(k, results)

    def _suppress(self, k: Kernel, kind: Index, candidates: Heap, kept: Pointer, results: Heap) -> None:
        """Offer `results` the surviving boxes of one class, each at the position `kind * anchors + box`."""
        layer, eligible, count = self.layer, _counter(k), _counter(k)
        for box in k.range(0, self.anchors):
            score = self._score(k, box, kind)
            with k.when(score.compare(">=", float(np.float32(layer.score_threshold))).any()):
                # A heap gives its worst first, so both orders are reversed.
                candidates.put(eligible.value.index(), Entry(~sorting_key(k, score), Typed.repeating(-box, 1)))
                eligible.value += 1
        size = eligible.value.index()
        limit = min(layer.detections_per_class, layer.max_detections) if layer.use_regular_nms else layer.max_detections
        candidates.order(size)
        for step in k.range(0, size):
            with k.when(count.value.index() < limit):
                entry = candidates.pop(size - step)
                corners, overlaps = self._decoded(k, -entry.position.index()), _counter(k)
                for other in k.range(0, count.value.index()):
                    with k.when(corners.overlaps(_Box(*_four(kept + other * 4)), layer.iou_threshold)):
                        overlaps.value += 1
                with k.when(overlaps.value.index() < 1):
                    corners.store(kept + count.value.index() * 4)
                    count.value += 1
                    position = Typed.repeating(kind * self.anchors, 1) - entry.position
                    results.offer(Entry(~entry.key, position), k.index(layer.max_detections))

    def _report(self, k: Kernel, results: Heap) -> None:
        layer, count = self.layer, _counter(k)
        boxes, classes, scores, total = (k.buffer(n).with_lanes(1) for n in range(4))
        zero = boxes.filled(0)
        for row in k.range(0, layer.max_detections * layer.max_classes_per_detection):
            for start in (*(boxes + row * 4 + n for n in range(4)), classes + row, scores + row):
                start.store(zero)
        for row, entry in results.drain(k.index(layer.max_detections)):
            with k.when(entry.position.index() > -1):
                kind, box = entry.position.index().unravel([layer.num_classes, k.index(self.anchors)])
                kind = kind if layer.use_regular_nms else self._best_class(k, box)
                self._decoded(k, box).store(boxes + row * 4)
                (classes + row).store(zero.converted(kind))
                TypedPointer(scores + row, DataType.FLOAT32).store((self._scores(k, box) + kind).load(1))
                count.value += 1
        total.store(zero.converted(count.value.index()))

    def _scores(self, k: Kernel, box: Index) -> TypedPointer:
        return TypedPointer(k.buffer(5), DataType.FLOAT32) + ((box + 1) * self.columns - self.layer.num_classes)

    def _score(self, k: Kernel, box: Index, kind: Index) -> Typed:
        """The score by which a box competes: that of the class, or else its best."""
        scores, classes = self._scores(k, box), self.layer.num_classes
        if self.layer.use_regular_nms:
            return (scores + kind).load(1)
        lanes = min(k.lanes, 1 << classes.bit_length() - 1)
        best = TypedVariable(k, (scores + (classes - lanes)).load(lanes))  # it may overlap the vector before it
        for at in k.range(0, classes - lanes, lanes):
            best.value = best.value.maximum((scores + at).load(lanes))
        return best.value.folded(Typed.maximum)

    def _best_class(self, k: Kernel, box: Index) -> Index:
        scores, best = self._scores(k, box), _counter(k)
        for kind in k.range(1, self.layer.num_classes):
            wins = (scores + kind).load(1).compare(">", (scores + best.value.index()).load(1))
            best.value = wins.select(Typed.repeating(kind, 1), best.value)
        return best.value.index()

    def _decoded(self, k: Kernel, box: Index) -> _Box:
        encoding = _four(k.buffer(4) + box * self.encoding_size)
        steps = [each.widened() / float(np.float32(by)) for each, by in zip(encoding, self.layer.scales, strict=True)]
        anchor = _four(k.buffer(6) + box * 4)
        y, x = ((steps[n] * anchor[n + 2].widened() + anchor[n].widened()).narrowed() for n in (0, 1))
        down, across = (steps[n].narrowed().exp() * 0.5 * anchor[n] for n in (2, 3))
        return _Box(y - down, x - across, y + down, x + across)
