"""Runs Gather, and reports an index that is out of range."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.gather import Gather
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.workloads.base import CpuWorkload
from netwright.backends.reference.tensor.gather import checked_indices
from netwright.core import BaseWorkload, DataType, Layer, QueueDescriptorWithParameters


class IndexCheck(BaseWorkload[QueueDescriptorWithParameters[L.GatherDescriptor]]):
    """Raises the error for the index that the kernel skipped, if there is one."""

    def __init__(self, data: QueueDescriptorWithParameters[L.GatherDescriptor], shape: tuple[int, ...]) -> None:
        super().__init__(data)
        self.axis = data.parameters.axis % len(shape)
        self.shape, self.bad_index = shape, np.zeros(2, np.int64)

    def execute(self) -> None:
        if self.bad_index[0]:
            checked_indices(self.bad_index[1:], self.shape, self.axis)


@cpu_workload(L.GatherDescriptor)
class CpuGatherWorkload(CpuWorkload[L.GatherDescriptor]):
    only_float32 = False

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
        yield from copies(check.bad_index, np.zeros_like(check.bad_index), self.target.lanes)
        yield kernel, [output, input, indices, check.bad_index]
