"""The operands of the operators that sum an input times weights."""

from typing import Any, NamedTuple

import numpy as np

from netwright.core import DataType, Layer, Quantization
from netwright.formats.tflite.writing.arguments import check_alike
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant
from netwright.formats.tflite.writing.limits import FLOAT, NARROW, check_type, fixed_size, refuse_unless
from netwright.formats.tflite.writing.recognition import hybrid_source, hybrid_weights


class Weighted(NamedTuple):
    input: Tensor
    weights: Tensor
    is_asymmetric: bool = False
    """Whether a hybrid kernel gives its input a zero point."""

    @property
    def is_hybrid(self) -> bool:
        return self.input.info.data_type is not self.weights.info.data_type and not self.input.info.quantization


def weighted(graph: Graph, layer: Layer, axes: tuple[int, ...], *asymmetric: bool) -> Weighted:
    """The first two inputs, or those of the hybrid kernel that rounds its input over `axes` in one of these ways."""
    input, weights = layer.source(0), layer.source(1)
    if stored := hybrid_weights(weights):
        for way in asymmetric:
            if (source := hybrid_source(input, axes, way)) is not None:
                return Weighted(graph.tensor(source), stored, way)
    return Weighted(graph.tensor(input), graph.tensor(weights))


def check_weighted(layer: Layer, *, takes_offset: bool = False) -> None:
    """Kernels take floats, uint8 with one scale, or int8 or int16 with symmetric int8 weights."""
    input, weights = layer.source(0), layer.source(1).info
    check_type(input, *FLOAT, quantized=NARROW)
    check_alike(layer, input)
    if not weights.quantization:
        return
    is_single = weights.quantization.axis is None
    if input.info.data_type is DataType.UINT8:
        fits = weights.data_type is DataType.UINT8 and is_single
    else:
        may_be_offset = takes_offset and is_single and input.info.data_type is DataType.INT8
        fits = weights.data_type is DataType.INT8 and (may_be_offset or not any(weights.quantization.zero_points))
    refuse_unless(fits, f"LiteRT has no kernel for {input.info.data_type} with these {weights.data_type} weights")


def bias_of(graph: Graph, layer: Layer, *, wide: bool = False) -> Tensor:
    """The bias, or zeros, in the type that the kernel reads. With `wide`, that for int16 is always int64."""
    input, weights, bias = layer.source(0).info, layer.source(1).info, layer.sources[2]
    channels = fixed_size(layer.output, -1)
    if not (input.quantization and weights.quantization):
        return graph.tensor(np.zeros(channels, np.float32) if bias is None else bias)
    is_wide = input.data_type is DataType.INT16 and (wide or bias is None or bias.info.data_type is DataType.INT64)
    data_type = DataType.INT64 if is_wide else DataType.INT32
    if bias is not None and bias.constant is None:
        refuse_unless(bias.info.data_type is data_type, f"LiteRT's kernel takes a bias of {data_type}")
        return graph.tensor(bias)
    given: Any = bias.constant if bias is not None else np.zeros(channels)
    values = given.astype(data_type.numpy, copy=False)
    refuse_unless(np.array_equal(values, given), f"its bias does not fit {data_type}")
    scales = np.maximum(input.quantization.scale * np.array(weights.quantization.scales), np.finfo(np.float32).tiny)
    stated = Quantization(scales, axis=None if weights.quantization.axis is None else 0)
    return constant(values, stated, bias.name if bias is not None else "")


def by_channel(operands: Weighted, axis: int) -> Tensor:
    """The weights, with a scale for each channel if the kernel is hybrid."""
    weights, stated = operands.weights, operands.weights.info.quantization
    if not operands.is_hybrid or not stated or weights.data is None:
        return weights
    return constant(
        weights.data, Quantization(np.resize(stated.scales, weights.data.shape[axis]), axis=axis), weights.name
    )
