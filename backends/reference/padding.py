from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.quantized import dequantize, quantize
from netwright.core import Array
from netwright.layers import PadDescriptor, PaddingMode

__all__ = ["RefPadWorkload"]


@ref_workload(PadDescriptor)
class RefPadWorkload(RefWorkload[PadDescriptor]):
    def compute_stored(self, input: Array, pads: Array | None, value: Array | None) -> Array:
        if not input.ndim:
            return input
        pairs = np.array(self.parameters.pads if pads is None else pads, np.int64)
        crops, growth = np.maximum(-pairs, 0), np.maximum(pairs, 0)
        kept = input[*(slice(before, size - after) for size, (before, after) in zip(input.shape, crops, strict=True))]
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
