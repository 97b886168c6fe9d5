"""Softmax and the other normalizations over the last axis."""

import math
from typing import Any

from netwright import layers as L
from netwright.core import DataType, Layer, Quantization
from netwright.formats.tflite.writing.arguments import check_alike, check_channels_last
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.limits import (
    FLOAT,
    NARROW,
    XNNPACK_RANK,
    check_filled,
    check_rank,
    check_type,
    refuse_unless,
)
from netwright.formats.tflite.writing.registry import emits

_L2_EPSILON = 1e-6  # LiteRT's lower bound on the norm
_RESULTS = {
    ("SOFTMAX", DataType.UINT8): Quantization(2**-8),
    ("SOFTMAX", DataType.INT8): Quantization(2**-8, -128),
    ("SOFTMAX", DataType.INT16): Quantization(2**-15),
    ("LOG_SOFTMAX", DataType.UINT8): Quantization(2**-4, 255),
    ("LOG_SOFTMAX", DataType.INT8): Quantization(2**-4, 127),
    ("L2_NORMALIZATION", DataType.UINT8): Quantization(2**-7, 128),
    ("L2_NORMALIZATION", DataType.INT8): Quantization(2**-7),
}


def _add(graph: Graph, layer: Layer, name: str, axis: int, **options: Any) -> None:
    input, result = layer.source(), layer.output.info
    check_type(input, *FLOAT, quantized=NARROW)
    check_alike(layer, input)
    refuse_unless(axis in (-1, result.rank - 1), "LiteRT's kernel works along the last axis")
    if result.quantization:
        refuse_unless(
            result.quantization == _RESULTS.get((name, result.data_type)), "LiteRT's kernel gives another scale"
        )
    graph.add(name, layer.sources, layer.outputs, **options)


@emits(L.SoftmaxDescriptor)
def softmax(graph: Graph, layer: Layer, descriptor: L.SoftmaxDescriptor) -> None:
    refuse_unless(descriptor.beta > 0, "LiteRT's kernel takes a positive beta")
    check_rank(layer.source(), XNNPACK_RANK)
    check_filled(layer.source())
    _add(graph, layer, "SOFTMAX", descriptor.axis, beta=descriptor.beta)


@emits(L.LogSoftmaxDescriptor)
def log_softmax(graph: Graph, layer: Layer, descriptor: L.LogSoftmaxDescriptor) -> None:
    refuse_unless(descriptor.beta == 1, "LiteRT's kernel has no beta")
    _add(graph, layer, "LOG_SOFTMAX", descriptor.axis)


@emits(L.L2NormalizationDescriptor)
def l2_normalization(graph: Graph, layer: Layer, descriptor: L.L2NormalizationDescriptor) -> None:
    check_rank(layer.source(), 4)
    refuse_unless(math.isclose(descriptor.epsilon, _L2_EPSILON**2, rel_tol=1e-6), "LiteRT's kernel has another epsilon")
    _add(graph, layer, "L2_NORMALIZATION", descriptor.axis)


@emits(L.NormalizationDescriptor)
def local_response_normalization(graph: Graph, layer: Layer, descriptor: L.NormalizationDescriptor) -> None:
    check_channels_last(descriptor.layout)
    check_rank(layer.source(), 4, 4)
    is_across = descriptor.channel is L.NormalizationAlgorithmChannel.ACROSS
    refuse_unless(is_across and descriptor.size % 2, "LiteRT's window is an odd number of channels")
    options = {"radius": descriptor.size // 2, "bias": descriptor.k, "alpha": descriptor.alpha, "beta": descriptor.beta}
    _add(graph, layer, "LOCAL_RESPONSE_NORMALIZATION", -1, **options)
