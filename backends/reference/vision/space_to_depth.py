"""Moves blocks between axes, by the steps of the layer's `Regrouping`."""

from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.quantized import stored_zero
from netwright.core import Array, TensorInfo
from netwright.layers.vision.space_to_depth import RegroupingDescriptor


@ref_workload(RegroupingDescriptor)
class RefRegroupingWorkload(RefWorkload[RegroupingDescriptor]):
    def compute_stored(self, input: Array) -> Array:
        steps: Any = self.parameters.regrouping(TensorInfo.of(input))
        if steps.pads:
            input = np.pad(input, steps.pads, constant_values=stored_zero(self.output_infos[0]))
        moved: Array = input.reshape(steps.factors).transpose(steps.permutation).reshape(steps.shape)
        return moved[tuple(slice(before, -after or None) for before, after in steps.crops)]
