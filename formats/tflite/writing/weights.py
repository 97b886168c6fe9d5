"""Checks and prepares the input, weights and bias of convolutions and matrix products.

A hybrid kernel takes floats and int8 weights, and rounds the floats to 8 bits itself. The reader spells that rounding
out in layers, which are recognized here so that the operator is written as it came.
"""

from typing import Any, NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import DataType, INetwork, Layer, OutputSlot, Quantization
from netwright.formats.tflite.rounding import rounded
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant
from netwright.formats.tflite.writing.guards import check_alike, check_type, fixed_size, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT, NARROW
from netwright.formats.tflite.writing.packed import narrow_tensor


class WeightedOperands(NamedTuple):
    """The input and the weights that an operator reads."""

    input: Tensor
    weights: Tensor
    is_asymmetric: bool = False
    """Whether a hybrid kernel gives its input a zero point."""

    @property
    def is_hybrid(self) -> bool:
        """Whether the input is floats and the weights are integers."""
        return self.input.info.data_type is not self.weights.info.data_type and not self.input.info.quantization


def packed_operands(graph: Graph, layer: Layer) -> WeightedOperands | None:
    """Return the operands of the hybrid kernel that a FullyConnected with packed weights comes from, if it does."""
    weights = narrow_tensor(layer.source(1).layer)
    stated = weights and weights.info.quantization
    if not weights or weights.type == "UINT4" or (stated and (stated.axis or any(stated.zero_points))):
        return None
    for way in (False, True) if stated else (True,) * (weights.type == "INT4"):
        if (source := _hybrid_source(layer.source(), (-1,), way)) is not None:
            return WeightedOperands(graph.tensor(source), graph.shared(layer.source(1), weights), way)
    return None


def weighted_operands(graph: Graph, layer: Layer, axes: tuple[int, ...], *asymmetric: bool) -> WeightedOperands:
    """Return the layer's first two inputs, or the operands of the hybrid kernel that they come from.

    That kernel finds its input's range over `axes`. `asymmetric` lists whether it can do so with a zero point, without
    one, or both.
    """
    input, weights = layer.source(0), layer.source(1)
    if stored := _hybrid_weights(weights):
        for way in asymmetric:
            if (source := _hybrid_source(input, axes, way)) is not None:
                return WeightedOperands(graph.tensor(source), stored, way)
    return WeightedOperands(graph.tensor(input), graph.tensor(weights))


def check_weighted(layer: Layer, *, takes_offset: bool = False) -> None:
    """Refuse all but floats, uint8 with one scale, and int8 or int16 with symmetric int8 weights.

    With `takes_offset`, an int8 input's weights may have a zero point if they have one scale.
    """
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
    """Return the bias, or zeros, in the type that the kernel reads. With `wide`, that for int16 is always int64."""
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


def weights_by_channel(operands: WeightedOperands, axis: int) -> Tensor:
    """Return the weights, with a scale for each index of `axis` if the kernel is hybrid."""
    weights, stated = operands.weights, operands.weights.info.quantization
    if not operands.is_hybrid or not stated or weights.data is None:
        return weights
    scales = np.resize(stated.scales, weights.data.shape[axis])
    return constant(weights.data, Quantization(scales, axis=axis), weights.name)


def _hybrid_source(input: OutputSlot, axes: tuple[int, ...], asymmetric: bool) -> OutputSlot | None:
    """Find the floats of which `input` is a hybrid kernel's 8-bit rounding, by matching the layers that make it."""
    if not isinstance(input.layer.descriptor, L.ElementwiseBinaryDescriptor) or input.info.data_type not in FLOAT:
        return None
    source = INetwork().add_input("input", input.info)
    found: dict[OutputSlot, OutputSlot] = {}

    def matches(pattern: OutputSlot, slot: OutputSlot) -> bool:
        if pattern.constant is not None:
            return slot.constant is not None and np.array_equal(pattern.constant, slot.constant)
        if pattern in found or pattern is source:
            return found.setdefault(pattern, slot) is slot
        found[pattern] = slot
        pairs = zip(pattern.layer.sources, slot.layer.sources, strict=True)
        return pattern.layer.descriptor == slot.layer.descriptor and all(
            a is not None and b is not None and matches(a, b) for a, b in pairs
        )

    return found[source] if matches(rounded(source, axes, asymmetric), input) else None


def _hybrid_weights(weights: OutputSlot) -> Tensor | None:
    """Find the symmetric int8 constant from which these floats are dequantized."""
    if not isinstance(weights.layer.descriptor, L.DequantizeDescriptor):
        return None
    stored = weights.layer.source()
    info = stored.info
    while isinstance(stored.layer.descriptor, L.ReinterpretDescriptor | L.BitCastDescriptor):
        stored = stored.layer.source()
    if stored.constant is None or stored.constant.itemsize != 1 or info.data_type is not DataType.INT8:
        return None
    if not info.quantization or any(info.quantization.zero_points):
        return None
    return constant(stored.constant.view(np.int8), info.quantization, stored.name)
