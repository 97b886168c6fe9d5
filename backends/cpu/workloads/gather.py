"""Runs Gather, and reports an index that is out of range."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.gather import Gather
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.reference.tensor.gather import checked_indices
from netwright.core import Array, BaseWorkload, DataType, Dim, Layer, QueueDescriptorWithParameters, Shape
from netwright.core.runtime.binding import Binding
from netwright.core.runtime.views import View


class IndexCheck(BaseWorkload[QueueDescriptorWithParameters[L.GatherDescriptor]]):
    """Raises the error for the index that the kernel skipped, if there is one."""

    def __init__(
        self, data: QueueDescriptorWithParameters[L.GatherDescriptor], shape: Shape, bad_index: Array | None = None
    ) -> None:
        self.data, self.shape, self.axis = data, shape, data.parameters.axis % len(shape)
        self.bad_index = np.zeros(2, np.int64) if bad_index is None else bad_index
        self.takes_any_size = not all(isinstance(size, int) for size in shape)

    def bind(self, binding: Binding) -> "IndexCheck":
        return IndexCheck(self.data, binding.evaluate(self.shape), self.bad_index)

    def execute(self) -> None:
        if self.bad_index[0]:
            checked_indices(self.bad_index[1:], tuple(map(fixed, self.shape)), self.axis)


@cpu_workload(L.GatherDescriptor)
class CpuGatherWorkload(AnySizeWorkload[L.GatherDescriptor]):
    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        kind = layer.source(1).info.data_type
        return None if kind in (DataType.INT32, DataType.INT64) else f"its indices are {kind}, not int32 or int64"

    @property
    def condition(self) -> Dim:
        return 1  # indices are checked even if they pick nothing, and the last run's error is cleared

    def calls(self) -> Iterable[Call]:
        input, indices = self.input(0), self.input(1)
        self.check = check = IndexCheck(self.data, input.shape)
        axes = range(check.axis, check.axis + 1)
        kernel = Gather.of(input, axes, indices.shape, indices.itemsize, self.parameters.batch_dims)
        yield from copies(View.of(check.bad_index), View.of(np.zeros_like(check.bad_index)), self.target.lanes)
        yield kernel, [self.output, input, indices, check.bad_index]
