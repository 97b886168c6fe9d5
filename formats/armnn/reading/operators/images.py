"""Pooling, resizing and detection."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.armnn.reading.node import Node
from netwright.formats.armnn.reading.operators.weighted import padding_of, per_axis
from netwright.formats.armnn.reading.registry import converts


@converts("Pooling2d", "Pooling3d")
def pooling(node: Node) -> OutputSlot:
    input, descriptor, count = node.input(), node.descriptor, 2 if node.kind == "Pooling2d" else 3
    require(input.info.rank == count + 2, f"the input is {input.info}, but must have {count + 2} axes")
    window = [getattr(descriptor, f"pool{axis}") for axis in ("Depth", "Height", "Width")[-count:]]
    strides, padding = per_axis(node, "stride", count), padding_of(node, count)
    is_global = not any(strides)
    ceil_mode = descriptor.outputShapeRounding == "Ceiling" and not is_global
    for axis, size in enumerate(node.layout.unpack(input.info.shape)[1]):
        (before, after), span = padding[axis], window[axis]
        if is_global:  # only the first window
            strides[axis] = max(span, size + before + after if isinstance(size, int) else 0)
        elif isinstance(size, int) and strides[axis] and not ceil_mode:
            last_start = (size + before + after - span) // strides[axis] * strides[axis]
            if last_start >= size + before:  # Arm NN drops a last window that starts behind the data
                padding[axis] = before, max(after - strides[axis], span - 1)
    return (L.pooling2d if count == 2 else L.pooling3d)(
        input,
        descriptor.poolType.lower(),
        window,
        strides=strides,
        padding=padding,
        ceil_mode=ceil_mode,
        count_padding=descriptor.paddingMethod == "IgnoreValue" and descriptor.poolType != "Max",
        layout=node.layout,
        requantize=node.requantize,
    )


@converts("Resize", "ResizeBilinear")
def resize(node: Node) -> OutputSlot:
    descriptor = node.descriptor
    corners, centres = descriptor.alignCorners, descriptor.halfPixelCenters
    require(not (corners and centres), "alignCorners and halfPixelCenters are both set")
    return L.resize(
        node.input(),
        (descriptor.targetHeight, descriptor.targetWidth),
        method="nearest" if node.kind == "Resize" and descriptor.method == "NearestNeighbor" else "bilinear",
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
