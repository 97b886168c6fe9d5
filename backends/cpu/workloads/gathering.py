"""Gather."""

import functools
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.base import Call, cpu_workload
from netwright.backends.cpu.kernels.gathering import Gather
from netwright.backends.cpu.workloads.movement import CpuAnyTypeWorkload
from netwright.core import Array, ConstTensorHandle, DataType, ExecutionError, Layer


@cpu_workload(L.GatherDescriptor)
class CpuGatherWorkload(CpuAnyTypeWorkload[L.GatherDescriptor]):
    """The kernel skips an index that is out of range, and sets an alarm that `execute` reads."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        kind = layer.source(1).info.data_type
        return None if kind in (DataType.INT32, DataType.INT64) else f"its indices are {kind}, not int32 or int64"

    @functools.cached_property
    def _alarm(self) -> Array:
        return np.zeros(1, np.bool_)

    @property
    def _axis(self) -> int:
        return self.parameters.axis % self.handle(0).info.rank

    @property
    def is_native(self) -> bool:
        return isinstance(self.handle(1), ConstTensorHandle) and not self._fault()

    def calls(self) -> Iterable[Call]:
        input, indices = self.input(0), self.input(1)
        kernel = Gather.of(input, indices, range(self._axis, self._axis + 1), self.parameters.batch_dims)
        yield kernel, [self.output, input, indices, self._alarm]

    def execute(self) -> None:
        self._alarm[0] = not self.launches  # with nothing to copy, no kernel looks at the indices
        super().execute()
        if self._alarm[0] and (fault := self._fault()):
            raise ExecutionError(fault)

    def _fault(self) -> str | None:
        indices, size = self.handle(1).map(), self.handle(0).info.static_shape[self._axis]
        wrong = indices[(indices < -size) | (indices >= size)]
        return (
            f"the index {wrong[0]} is out of range for axis {self._axis}, whose size is {size}" if wrong.size else None
        )
