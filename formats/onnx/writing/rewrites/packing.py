"""Numbers on grids that ONNX has no operator for."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import evaluate
from netwright.core import DataType, OutputSlot
from netwright.formats.onnx.writing.registry import REWRITES
from netwright.formats.writing.rewrites import PATCHES
from netwright.layers.composing import typed_like, widened


@REWRITES.of(L.DequantizePackedDescriptor)
def decoded(descriptor: L.DequantizePackedDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Unlike `fold_constants`, however much the weights grow."""
    if input.const_tensor is None:
        return None
    (layer,) = PATCHES[input.network].replaced
    return input.network.add_constant(evaluate(layer, [input.const_tensor])[0])


@REWRITES.of(L.FakeQuantizationDescriptor)
def rounded_to_the_grid(grid: L.FakeQuantizationDescriptor, input: OutputSlot) -> OutputSlot:
    """QuantizeLinear would round ties to even."""
    real = np.float64 if input.info.data_type is DataType.FLOAT64 else np.float32
    first, last = int(grid.narrow_range), 2**grid.bits - 1
    scale = (real(grid.maximum) - real(grid.minimum)) / real(last - first)
    zero_point = real(np.floor(np.float64(first - real(grid.minimum) / scale) + 0.5).clip(first, last))
    low, high = float((first - zero_point) * scale), float((last - zero_point) * scale)
    steps = (L.minimum(L.maximum(widened(input), low), high) - low) * float(1 / scale)
    whole = L.floor(steps)
    return typed_like((whole + typed_like(steps - whole >= 0.5, whole)) * float(scale) + low, input)
