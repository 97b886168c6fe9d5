"""Reductions."""

import math
from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload
from netwright.backends.cpu.kernels.mean import Mean
from netwright.core import (
    Layer,
    require,
)


@cpu_workload(L.ReduceDescriptor)
class CpuMeanWorkload(CpuWorkload[L.ReduceDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        assert isinstance(layer.descriptor, L.ReduceDescriptor)
        return super().refusal(layer) or cls._unsupported(layer.descriptor, layer.source().info.rank)

    @staticmethod
    def _unsupported(reduce: L.ReduceDescriptor, rank: int) -> str | None:
        if reduce.operation is not L.ReduceOperation.MEAN:
            return f"it reduces only to the mean, not to the {reduce.operation}"
        axes = sorted(reduce.reduced_axes(rank))
        return f"it reduces only neighbouring axes, not {axes}" if axes and axes[-1] - axes[0] >= len(axes) else None

    def calls(self) -> Iterable[Call]:
        input = self.input(0)
        reason = self._unsupported(self.parameters, input.ndim)
        require(not reason, f"CpuAcc cannot run this layer: {reason}")
        axes = self.parameters.reduced_axes(input.ndim)
        first = min(axes, default=0)
        parts = input.shape[:first], input.shape[first : first + len(axes)], input.shape[first + len(axes) :]
        yield Mean(*map(math.prod, parts)), [self.output, input]
