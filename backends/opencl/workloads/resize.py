"""Runs Resize in every mode, from tables of positions and weights that the host works out."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal, type_refusal
from netwright.backends.common.resize import changing_samples
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.resize import AxisTables, resize
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.workloads.base import FLOATS, ClWorkload
from netwright.core import Layer


@cl_workload(L.ResizeDescriptor)
class ClResizeWorkload(ClWorkload[L.ResizeDescriptor]):
    takes_epilogue = True

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([layer.source(), layer.output], FLOATS) or parameter_refusal(layer.sources[1:])

    def kernels(self) -> Iterable[Kernel]:
        tables = {
            axis: AxisTables(
                self.uploaded(each.indices.astype(np.int32)),
                self.uploaded(each.weights.astype(np.float32)) if each.weights.shape[1] > 1 else None,
                self.uploaded(each.outside) if each.outside.any() else None,
            )
            for axis, each in changing_samples(self.parameters, self.data.inputs).items()
        }
        yield resize(self.input(0), self.destination, tables, self.parameters.extrapolation_value, self.tuning)
