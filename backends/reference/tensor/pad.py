"""Crops a tensor at its edges, and then pads it."""

from typing import Any

import numpy as np

from netwright.backends.common.parameters import crops_and_growth
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.quantized import dequantize, quantize
from netwright.core import Array
from netwright.layers import PadDescriptor, PaddingMode


@ref_workload(PadDescriptor)
class RefPadWorkload(RefWorkload[PadDescriptor]):
    def compute_stored(self, input: Array, pads: Array | None, value: Array | None) -> Array:
        if not input.ndim:
            return input
        growth: Any
        crops, growth = crops_and_growth(self.parameters, pads, input.shape)
        kept = input[*(slice(start, start + length) for start, length, _ in crops)]
        mode: Any = self.parameters.mode.value
        if mode != PaddingMode.CONSTANT:
            return np.asarray(np.pad(kept, growth, mode))
        return np.pad(kept, growth, constant_values=self._stored_value(value))

    def _stored_value(self, given: Array | None) -> Array:
        value, info = np.array(self.parameters.value) if given is None else given, self.input_infos[2]
        if info and info.quantization:
            value = dequantize(value, info)
        output = self.output_infos[0]
        return (quantize(value, output, self.rounding) if output.quantization else value).reshape(())
