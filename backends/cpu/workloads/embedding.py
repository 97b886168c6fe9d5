"""Runs EmbeddingBag."""

from collections.abc import Iterable, Sequence
from typing import Any

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.embedding import EmbeddingBag
from netwright.backends.cpu.workloads.gather import IndexingWorkload
from netwright.core import DataType, TensorInfo, dims


@cpu_workload(L.EmbeddingBagDescriptor)
class CpuEmbeddingBagWorkload(IndexingWorkload[L.EmbeddingBagDescriptor]):
    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        others = {each.data_type for each in inputs} - {DataType.FLOAT32, DataType.INT32, DataType.INT64}
        return f"it takes only float32, int32 and int64, not {min(others)}" if others else None

    def calls(self) -> Iterable[Call]:
        table, starts, ends, *optional = inputs = self.inputs_from(0)
        has_indices, has_weights = (handle is not None for handle in self.data.inputs[3:])
        bad_index = yield from self.checking(table.shape, [0])
        kernel = EmbeddingBag(
            starts.size,
            table.shape[0],
            optional[0].size if has_indices else table.shape[0],
            dims.product(table.shape[1:]),
            self.parameters.operation,
            tuple(each.itemsize for each in (starts, ends, *optional[:has_indices])),
            has_weights,
        )
        yield kernel, [self.output, bad_index, *inputs]
