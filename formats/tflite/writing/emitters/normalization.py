"""Writes Softmax and the other normalizations over the last axis."""

import math
from typing import Any

from netwright import layers as L
from netwright.core import Layer
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.guards import (
    WIDE_SOFTMAX,
    Kernel,
    check_filled,
    check_kernel,
    check_nhwc,
    check_rank,
    refuse_unless,
)
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, NARROW, XNNPACK_RANK
from netwright.formats.tflite.writing.registry import emits

_L2_EPSILON = 1e-6  # LiteRT's lower bound on the norm


def _add(graph: Graph, layer: Layer, kernel: Kernel, axis: int, **options: Any) -> None:
    refuse_unless(axis in (-1, layer.output.info.rank - 1), "LiteRT's kernel works along the last axis")
    graph.add(check_kernel(kernel, layer, layer.source()), layer.sources, layer.outputs, **options)


@emits(L.SoftmaxDescriptor)
def softmax(graph: Graph, layer: Layer, descriptor: L.SoftmaxDescriptor) -> None:
    refuse_unless(descriptor.beta > 0, "LiteRT's kernel takes a positive beta")
    check_rank(layer.source(), XNNPACK_RANK)
    check_filled(layer.source())
    given, result = layer.source().info, layer.output.info
    is_wide = (result.quantization, result.data_type) == (WIDE_SOFTMAX.quantization, WIDE_SOFTMAX.data_type)
    if is_wide and given.data_type in BYTES and descriptor.axis in (-1, given.rank - 1):
        graph.add("SOFTMAX", layer.sources, layer.outputs, beta=descriptor.beta)
        return
    _add(graph, layer, Kernel("SOFTMAX", FLOAT, NARROW), descriptor.axis, beta=descriptor.beta)


@emits(L.LogSoftmaxDescriptor)
def log_softmax(graph: Graph, layer: Layer, descriptor: L.LogSoftmaxDescriptor) -> None:
    refuse_unless(descriptor.beta == 1, "LiteRT's kernel has no beta")
    _add(graph, layer, Kernel("LOG_SOFTMAX", FLOAT, BYTES), descriptor.axis)


@emits(L.L2NormalizationDescriptor)
def l2_normalization(graph: Graph, layer: Layer, descriptor: L.L2NormalizationDescriptor) -> None:
    check_rank(layer.source(), 4)
    refuse_unless(math.isclose(descriptor.epsilon, _L2_EPSILON**2, rel_tol=1e-6), "LiteRT's kernel has another epsilon")
    _add(graph, layer, Kernel("L2_NORMALIZATION", FLOAT, BYTES), descriptor.axis)


@emits(L.NormalizationDescriptor)
def local_response_normalization(graph: Graph, layer: Layer, descriptor: L.NormalizationDescriptor) -> None:
    check_nhwc(descriptor.layout)
    check_rank(layer.source(), 4, 4)
    is_across = descriptor.channel is L.NormalizationAlgorithmChannel.ACROSS
    refuse_unless(is_across and descriptor.size % 2, "LiteRT's window is an odd number of channels")
    options = {"radius": descriptor.size // 2, "bias": descriptor.k, "alpha": descriptor.alpha, "beta": descriptor.beta}
    _add(graph, layer, Kernel("LOCAL_RESPONSE_NORMALIZATION"), -1, **options)
