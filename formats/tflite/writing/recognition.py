"""Finding again the single operators that the reader takes apart into layers."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import DataType, INetwork, Layer, OutputSlot, Quantization, Rounding, dims
from netwright.formats.tflite.rounding import rounded
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant
from netwright.formats.tflite.writing.limits import FLOAT


def hybrid_source(input: OutputSlot, axes: tuple[int, ...], asymmetric: bool) -> OutputSlot | None:
    """The floats of which `input` is the 8-bit rounding that a hybrid kernel does."""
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


def hybrid_weights(weights: OutputSlot) -> Tensor | None:
    """The symmetric int8 constant that these floats come from."""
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


def is_shift(layer: Layer) -> bool:
    """Whether it divides int16 by a power of two, as ADD and SUB do with `pot_scale_int16`."""
    descriptor = layer.descriptor
    if not isinstance(descriptor, L.QuantizeDescriptor) or not descriptor.requantize:
        return False
    given, result = layer.source().info, layer.output.info
    return (
        descriptor.requantize.rounding is Rounding.HALF_AWAY
        and given.data_type is DataType.INT16
        and result.data_type is DataType.INT16
        and result.quantization == Quantization(1.0)
        and _is_power_of_two(given.quantization, below=1)
    )


def before_shift(graph: Graph, operand: OutputSlot, sum: Layer) -> Tensor | None:
    """The tensor that the kernel of `sum` would shift to give this operand."""
    result = sum.output.info.quantization
    if not _is_power_of_two(result) or any(
        slot is not None and slot.info.quantization != result for slot in sum.sources
    ):
        return None
    if not dims.same_shape(sum.source(0).info.shape, sum.source(1).info.shape):
        return None  # that kernel does not broadcast
    shifted = operand.layer.source() if isinstance(operand.layer.descriptor, L.ReinterpretDescriptor) else operand
    if not is_shift(shifted.layer):
        return None
    finer = shifted.layer.source()
    assert result
    assert finer.info.quantization
    stated = Quantization(finer.info.quantization.scale * result.scale)
    if finer.constant is not None:
        return constant(finer.constant, stated, finer.name)
    origin = finer.layer.source() if isinstance(finer.layer.descriptor, L.ReinterpretDescriptor) else finer
    if origin.info.quantization == stated:
        return graph.tensor(origin)
    return graph.compute("BITCAST", [origin], origin.info.with_type(DataType.INT16, stated))


def _is_power_of_two(quantization: Quantization | None, below: float = math.inf) -> bool:
    if quantization is None or quantization.axis is not None or quantization.zero_point:
        return False
    return math.frexp(quantization.scale)[0] == 0.5 and quantization.scale < below
