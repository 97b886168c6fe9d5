from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import PadDescriptor, PaddingMode

__all__ = ["RefPadWorkload"]


@ref_workload(PadDescriptor)
class RefPadWorkload(RefWorkload[PadDescriptor]):
    def compute(self, input: Array, pads: Array | None, value: Array | None) -> Array:
        if not input.ndim:
            return input
        pairs = np.array(self.parameters.pads if pads is None else pads, np.int64)
        crops, growth = np.maximum(-pairs, 0), np.maximum(pairs, 0)
        kept = input[*(slice(before, size - after) for size, (before, after) in zip(input.shape, crops, strict=True))]
        mode: Any = self.parameters.mode.value
        if mode != PaddingMode.CONSTANT:
            return np.asarray(np.pad(kept, growth, mode))
        return np.pad(kept, growth, constant_values=self.parameters.value if value is None else value.reshape(()))
