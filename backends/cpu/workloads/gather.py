"""Gather."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.base import Call, cpu_workload
from netwright.backends.cpu.kernels.gather import Gather
from netwright.backends.cpu.workloads.copies import copies
from netwright.backends.cpu.workloads.movement import CpuAnyTypeWorkload
from netwright.backends.reference.tensor.gather import checked
from netwright.core import BaseWorkload, DataType, Layer, QueueDescriptorWithParameters


class IndexCheck(BaseWorkload[QueueDescriptorWithParameters[L.GatherDescriptor]]):
    """Reports the index that the kernel skipped, if any."""

    def __init__(self, data: QueueDescriptorWithParameters[L.GatherDescriptor], shape: tuple[int, ...]) -> None:
        super().__init__(data)
        self.axis = data.parameters.axis % len(shape)
        self.shape, self.alarm = shape, np.zeros(2, np.int64)

    def execute(self) -> None:
        if self.alarm[0]:
            checked(self.alarm[1:], self.shape, self.axis)


@cpu_workload(L.GatherDescriptor)
class CpuGatherWorkload(CpuAnyTypeWorkload[L.GatherDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        kind = layer.source(1).info.data_type
        return None if kind in (DataType.INT32, DataType.INT64) else f"its indices are {kind}, not int32 or int64"

    @property
    def has_results(self) -> bool:
        return bool(self.handle(1).info.size)

    def calls(self) -> Iterable[Call]:
        output, input, indices = self.output, self.input(0), self.input(1)
        self.check = check = IndexCheck(self.data, input.shape)
        kernel = Gather.of(input, indices, range(check.axis, check.axis + 1), self.parameters.batch_dims)
        if not output.size:  # the indices are checked all the same
            output, input = np.empty(indices.size, np.uint8), np.zeros(input.shape[check.axis], np.uint8)
            kernel = Gather.of(input, indices, range(1))
        yield from copies(check.alarm, np.zeros_like(check.alarm), self.target.lanes)
        yield kernel, [output, input, indices, check.alarm]
