"""Declares the layers that choose among scored boxes that overlap."""

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    DataType,
    Operand,
    OutputSlot,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import apply, apply_many, builder, index_operand
from netwright.layers.checks import require_indices, require_one_element, require_rank, require_real, require_shape

__all__ = [
    "DetectionPostProcessDescriptor",
    "NonMaxSuppressionDescriptor",
    "PaddedNonMaxSuppressionDescriptor",
    "detection_post_process",
    "non_max_suppression",
    "padded_non_max_suppression",
]


def _check_limits(max_boxes: TensorInfo, **thresholds: TensorInfo | None) -> None:
    require_indices("max_boxes", max_boxes)
    require_one_element("max_boxes", max_boxes)
    for slot, info in thresholds.items():
        require_real(slot, info)
        require_one_element(slot, info)


@layer_type("NonMaxSuppression")
class NonMaxSuppressionDescriptor(BaseDescriptor):
    """ONNX's: for each image and class, up to `max_boxes` boxes by falling score, the first of equals first.

    A box must score above `score_threshold`, and overlap no chosen one by more than `iou_threshold`.
    The output has an int64 row (image, class, box) for each.
    """

    traits = Trait.CHOOSES
    position_inputs = ("boxes",)
    center_boxes: bool = False
    """Whether a box is its centre and size, rather than two opposite corners."""

    def infer(
        self,
        boxes: TensorInfo,
        scores: TensorInfo,
        max_boxes: TensorInfo,
        iou_threshold: TensorInfo,
        score_threshold: TensorInfo | None = None,
    ) -> TensorInfo:
        require_real("boxes", boxes)
        require_real("scores", scores)
        require_rank("scores", scores, 3, "[batch, classes, boxes]")
        require_shape("boxes", boxes, (scores.shape[0], scores.shape[2], 4), "four numbers for each scored box")
        _check_limits(max_boxes, iou_threshold=iou_threshold, score_threshold=score_threshold)
        return TensorInfo((UNKNOWN, 3), DataType.INT64)


@builder
def non_max_suppression(
    boxes: Operand,
    scores: Operand,
    max_boxes: Operand,
    iou_threshold: Operand = 0.5,
    score_threshold: Operand | None = None,
    *,
    center_boxes: bool = False,
    name: str | None = None,
) -> OutputSlot:
    """Choose the best boxes that do not overlap, for each image and class, as ONNX does.

    The result has an int64 row (image, class, box) for each, by falling score within a class. The number of rows is
    unknown until a run.

    Args:
        boxes: [batch, boxes, 4], each as two opposite corners.
        scores: [batch, classes, boxes].
        max_boxes: The most to choose for each image and class.
        iou_threshold: A box is dropped if its intersection over union with a chosen one is above this.
        score_threshold: A box must score above this. By default any score will do.
        center_boxes: Each box is its centre and then its size instead.
    """
    descriptor, limit = NonMaxSuppressionDescriptor(center_boxes=center_boxes), index_operand(max_boxes)
    return apply(descriptor, boxes, scores, limit, iou_threshold, score_threshold, name=name)


@layer_type("PaddedNonMaxSuppression")
class PaddedNonMaxSuppressionDescriptor(BaseDescriptor):
    """TFLite's NON_MAX_SUPPRESSION_V4 and V5: one class, and outputs padded with zeros to `max_boxes`.

    An overlap that equals `iou_threshold` already suppresses a box. With a positive `soft_sigma`, a smaller
    one multiplies its score by `exp(-iou**2 / (2 * soft_sigma))`.
    """

    traits = Trait.CHOOSES
    position_inputs = ("boxes",)

    def output_names(self) -> tuple[str, ...]:
        return "indices", "scores", "count"

    def infer(
        self,
        boxes: TensorInfo,
        scores: TensorInfo,
        max_boxes: TensorInfo,
        iou_threshold: TensorInfo,
        score_threshold: TensorInfo | None = None,
        soft_sigma: TensorInfo | None = None,
    ) -> tuple[TensorInfo, ...]:
        require_real("boxes", boxes)
        require_real("scores", scores)
        require_rank("scores", scores, 1, "one for each box")
        require_shape("boxes", boxes, (scores.shape[0], 4), "two corners for each scored box")
        _check_limits(max_boxes, iou_threshold=iou_threshold, score_threshold=score_threshold, soft_sigma=soft_sigma)
        shape = max_boxes.elements or (UNKNOWN,)
        return TensorInfo(shape, DataType.INT32), scores.with_shape(shape), TensorInfo((), DataType.INT32)


@builder
def padded_non_max_suppression(
    boxes: Operand,
    scores: Operand,
    max_boxes: Operand,
    iou_threshold: Operand = 0.5,
    score_threshold: Operand | None = None,
    soft_sigma: Operand | None = None,
    *,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Choose the best boxes of one class that do not overlap, as TFLite does, and return (indices, scores, count).

    The first two have `max_boxes` entries, of which those after the first `count` are zero.

    Args:
        boxes: [boxes, 4], each as two opposite corners.
        scores: [boxes].
        max_boxes: The most to choose.
        iou_threshold: A box is dropped if its intersection over union with a chosen one is this or more.
        score_threshold: A box must score above this. By default any score will do.
        soft_sigma: If positive, a smaller overlap multiplies a score by `exp(-iou ** 2 / (2 * soft_sigma))`.
    """
    limits = index_operand(max_boxes), iou_threshold, score_threshold, soft_sigma
    return apply_many(PaddedNonMaxSuppressionDescriptor(), boxes, scores, *limits, name=name)


@layer_type("DetectionPostProcess")
class DetectionPostProcessDescriptor(BaseDescriptor):
    """SSD's last step, as in TFLite: decodes boxes against their anchors, and keeps the best that do not overlap.

    Encodings [1, A, 4 or more] and anchors [A, 4] are (y, x, height, width). Scores [1, A, classes] may have a
    background column in front. The float32 outputs have `max_detections * max_classes_per_detection` rows, zero
    where unused; boxes are (top, left, bottom, right).
    """

    traits = Trait.CHOOSES
    num_classes: int
    """The number of classes, without the background."""
    max_detections: int
    """The most boxes to report."""
    max_classes_per_detection: int = 1
    """How many classes the fast method reports for each box."""
    detections_per_class: int = 100
    """How many boxes the regular method keeps for each class."""
    score_threshold: float = 0.0
    """The least score of a box that is kept."""
    iou_threshold: float = 0.5
    """A box is dropped if its intersection over union with a chosen one is above this."""
    use_regular_nms: bool = False
    """Whether to suppress class by class, rather than once by each box's best score."""
    scales: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)
    """What the encodings' y, x, height and width are divided by."""

    def __attrs_post_init__(self) -> None:
        per_box = "detections_per_class" if self.use_regular_nms else "max_classes_per_detection"
        for field in ("num_classes", "max_classes_per_detection", per_box):
            require(getattr(self, field) > 0, f"{field} must be positive, not {getattr(self, field)}")
        require(self.max_detections >= 0, f"max_detections must not be negative, but is {self.max_detections}")
        require(0 < self.iou_threshold <= 1, f"iou_threshold must be above 0 and at most 1, not {self.iou_threshold}")
        require(all(self.scales), f"the scales {self.scales} divide the encodings, so none may be 0")

    def output_names(self) -> tuple[str, ...]:
        return "boxes", "classes", "scores", "count"

    def infer(self, encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo) -> tuple[TensorInfo, ...]:
        for slot, info in (("encodings", encodings), ("scores", scores), ("anchors", anchors)):
            require_real(slot, info)
        require_rank("encodings", encodings, 3, "[1, anchors, 4]")
        require_rank("scores", scores, 3, "[1, anchors, classes]")
        (_, count, width), columns = encodings.shape, scores.shape[2]
        require_shape("encodings", encodings, (1, count, dims.maximum(width, 4)), "one image's boxes")
        require_shape("scores", scores, (1, count, columns), "a row for each anchor")
        require_shape("anchors", anchors, (count, 4), "y, x, height and width for each encoding")
        require(
            not (dims.differ(columns, self.num_classes) and dims.differ(columns, self.num_classes + 1)),
            f"'scores' is {scores}, but must have num_classes={self.num_classes} columns, or one more for background",
        )
        rows = self.max_detections * self.max_classes_per_detection
        return TensorInfo((1, rows, 4)), TensorInfo((1, rows)), TensorInfo((1, rows)), TensorInfo((1,))


@builder
def detection_post_process(
    encodings: Operand,
    scores: Operand,
    anchors: Operand,
    *,
    num_classes: int,
    max_detections: int,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    score_threshold: float = 0.0,
    iou_threshold: float = 0.5,
    use_regular_nms: bool = False,
    scales: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0),
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Decode an SSD's boxes and keep the best, as TFLite does, and return (boxes, classes, scores, count).

    All are float32: [1, rows, 4], [1, rows], [1, rows] and [1], with `max_detections * max_classes_per_detection` rows,
    which are zero where unused. A box is (top, left, bottom, right).

    Args:
        encodings: [1, anchors, 4 or more]: each box's (y, x, height, width) against its anchor.
        scores: [1, anchors, classes], which may have a column for the background in front.
        anchors: [anchors, 4], each as (centre y, centre x, height, width).
        num_classes: The number of classes, without the background.
        max_detections: The most boxes to report.
        max_classes_per_detection: Without `use_regular_nms`, how many classes to report for each box.
        detections_per_class: With `use_regular_nms`, the most boxes to keep for each class.
        score_threshold: The least score of a box that is kept.
        iou_threshold: A box is dropped if its intersection over union with a chosen one is above this.
        use_regular_nms: Suppress class by class, rather than once by each box's best score.
        scales: What the encodings' y, x, height and width are divided by.
    """
    descriptor = DetectionPostProcessDescriptor(
        num_classes=num_classes,
        max_detections=max_detections,
        max_classes_per_detection=max_classes_per_detection,
        detections_per_class=detections_per_class,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        use_regular_nms=use_regular_nms,
        scales=scales,
    )
    return apply_many(descriptor, encodings, scores, anchors, name=name)
