"""Writes detection post-processing and padded non-maximum suppression."""

import math

from flatbuffers import flexbuffers

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.tflite.writing.graph import Graph, Tensor, number
from netwright.formats.tflite.writing.guards import check_type, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT
from netwright.formats.tflite.writing.operands import int32_scalar, widened
from netwright.formats.tflite.writing.registry import emits


@emits(L.DetectionPostProcessDescriptor)
def post_process(graph: Graph, layer: Layer, descriptor: L.DetectionPostProcessDescriptor) -> None:
    has_classes = not graph.is_micro or descriptor.max_classes_per_detection == 1
    refuse_unless(has_classes, "TFLite Micro's kernel misplaces the rows of several classes per detection")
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
    """Find the uint8 tensor from which these floats are dequantized, which the kernel can read itself."""
    if not isinstance(slot.layer.descriptor, L.DequantizeDescriptor) or slot.info.data_type not in FLOAT:
        return None
    info = slot.layer.source().info
    fits = info.data_type is DataType.UINT8 and info.quantization and info.quantization.axis is None
    return graph.tensor(slot.layer.source()) if fits and not graph.is_micro else None


@emits(L.PaddedNonMaxSuppressionDescriptor)
def padded_suppression(graph: Graph, layer: Layer, descriptor: L.PaddedNonMaxSuppressionDescriptor) -> None:
    check_type(layer.source(1), *FLOAT)
    overlap, floor, sigma = (
        None if slot is None else graph.scalar(widened(graph, slot, *FLOAT)) for slot in layer.sources[3:]
    )
    inputs = widened(graph, layer.source(), *FLOAT), layer.source(1), int32_scalar(graph, layer.source(2)), overlap
    indices, scores, found = layer.outputs
    floor = floor or number(-math.inf, DataType.FLOAT32)
    if sigma or scores.is_used:
        graph.add("NON_MAX_SUPPRESSION_V5", [*inputs, floor, sigma or number(0, DataType.FLOAT32)], layer.outputs)
    else:
        graph.add("NON_MAX_SUPPRESSION_V4", [*inputs, floor], [indices, found])
