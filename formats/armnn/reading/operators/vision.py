"""Converts resizing and detection post-processing."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.armnn.reading.node import Node, converts


@converts("Resize", "ResizeBilinear")
def resize(node: Node) -> OutputSlot:
    descriptor = node.descriptor
    corners, centres = descriptor.alignCorners, descriptor.halfPixelCenters
    require(not (corners and centres), "alignCorners and halfPixelCenters are both set")
    return L.resize(
        node.input(),
        (descriptor.targetHeight, descriptor.targetWidth),
        method="nearest" if node.entry.kind == "Resize" and descriptor.method == "NearestNeighbor" else "bilinear",
        coordinates="align_corners" if corners else "half_pixel" if centres else "asymmetric",
        layout=node.layout,
        requantize=node.requantize,
    )


@converts("DetectionPostProcess")
def detection_post_process(node: Node) -> Sequence[OutputSlot]:
    descriptor = node.descriptor
    return L.detection_post_process(
        node.input(0),
        node.input(1),
        node.held("anchors"),
        num_classes=descriptor.numClasses,
        max_detections=descriptor.maxDetections,
        max_classes_per_detection=descriptor.maxClassesPerDetection,
        detections_per_class=descriptor.detectionsPerClass,
        score_threshold=descriptor.nmsScoreThreshold,
        iou_threshold=descriptor.nmsIouThreshold,
        use_regular_nms=descriptor.useRegularNms,
        scales=(descriptor.scaleY, descriptor.scaleX, descriptor.scaleH, descriptor.scaleW),
    )
