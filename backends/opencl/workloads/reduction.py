"""Runs Reduce and ArgMinMax, which give one value for each line."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.common.parameters import type_refusal
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.reduction import arg_min_max, reduce
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.workloads.base import FLOATS, ClWorkload
from netwright.core import Layer


@cl_workload(L.ReduceDescriptor)
class ClReduceWorkload(ClWorkload[L.ReduceDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        yield reduce(self.input(0), self.destination, self.parameters, self.tuning)


@cl_workload(L.ArgMinMaxDescriptor)
class ClArgMinMaxWorkload(ClWorkload[L.ArgMinMaxDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal(layer.sources, FLOATS)

    def kernels(self) -> Iterable[Kernel]:
        yield arg_min_max(self.input(0), self.output(), self.parameters, self.tuning)
