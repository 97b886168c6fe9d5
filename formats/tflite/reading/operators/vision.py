"""Converts resizing, detection post-processing and non-maximum suppression."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.reading.stand_ins import custom_attributes


@converts("TFLite_Detection_PostProcess")
def detection_post_process(node: Node) -> Sequence[OutputSlot]:
    options = custom_attributes(node.operator)
    require(options, "its custom options are not a FlexBuffers map")
    encodings, scores, anchors = (L.dequantize(slot) if slot.info.quantization else slot for slot in node.inputs)
    y, x, height, width = (float(options.get(f"{axis}_scale", 0)) for axis in "yxhw")
    return L.detection_post_process(
        encodings,
        scores,
        anchors,
        num_classes=int(options.get("num_classes", 0)),
        max_detections=int(options.get("max_detections", 0)),
        max_classes_per_detection=int(options.get("max_classes_per_detection", 0)),
        detections_per_class=int(options.get("detections_per_class", 100)),
        score_threshold=float(options.get("nms_score_threshold", 0)),
        iou_threshold=float(options.get("nms_iou_threshold", 0)),
        use_regular_nms=bool(options.get("use_regular_nms")),
        scales=(y, x, height, width),
    )


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: Node) -> Sequence[OutputSlot]:
    boxes, scores, limit, overlap, threshold = map(node.input, range(5))
    indices, scores, count = L.padded_non_max_suppression(boxes, scores, limit, overlap, threshold, node.optional(5))
    return (indices, scores, count) if node.name.endswith("V5") else (indices, count)


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node) -> OutputSlot:
    corners, centers = node.option("align_corners"), node.option("half_pixel_centers")
    method = "bilinear" if node.name == "RESIZE_BILINEAR" else "nearest"
    require(not (corners and centers and method == "bilinear"), "it has both align_corners and half_pixel_centers")
    modes = ("asymmetric", "half_pixel"), ("align_corners", "align_corners_half_pixel")
    (input,) = node.alike([node.input()])
    requantize = node.requantization(input) if method == "bilinear" else None
    return L.resize(input, node.parameter(1), method=method, coordinates=modes[corners][centers], requantize=requantize)
