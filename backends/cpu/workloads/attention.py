"""Runs Attention, with its heads stored densely or still interleaved."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import type_refusal
from netwright.backends.cpu.codegen.halves import HALVES
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.attention import Attention, MaskKind
from netwright.backends.cpu.passes.attention import StridedAttentionDescriptor
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.core import DataType, Layer, Shape, dims, require
from netwright.core.runtime.views import View

_CACHED = DataType.FLOAT32, *HALVES
"""The types of keys and values."""


@cpu_workload(L.AttentionDescriptor, StridedAttentionDescriptor)
class CpuAttentionWorkload(AnySizeWorkload[L.AttentionDescriptor | StridedAttentionDescriptor]):
    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        real = [each for each in layer.connected_sources if each.info.data_type is not DataType.BOOL]
        return type_refusal([*real, layer.output])

    def calls(self) -> Iterable[Call]:
        layer = self.parameters
        if isinstance(layer, L.AttentionDescriptor):
            layer = StridedAttentionDescriptor(attention=layer)
        stored = [self.output, *(self._rows(index, layer.shapes[1 + index]) for index in range(3))]
        views = [
            (view if shape is None else view.reshape(shape)).transpose(order)
            for view, shape, order in zip(stored, layer.shapes, layer.orders, strict=True)
        ]
        (batch, heads, queries, size), (_, key_heads, keys, value_size) = views[1].shape, views[3].shape
        views += [mask.broadcast_to((batch, heads, queries, keys)) for mask in self.inputs_from(3)]
        cached = DataType.of(views[2].dtype)
        require(
            all(each.dtype in (np.float32, np.bool_) for each in (*views[:2], *views[4:])) and cached in _CACHED,
            "CpuAcc attends only in float32; use CpuRef's workload",
        )
        strides = tuple(tuple(stride // view.itemsize for stride in view.strides) for view in views)
        kind = MaskKind(is_bool=views[4].dtype == np.bool_, is_per_query=strides[4][2] != 0) if views[4:] else None
        counts = batch, heads, heads // dims.maximum(key_heads, 1), queries, keys
        is_one_query = queries == 1 if isinstance(queries, int) else None
        sizes = fixed(size), fixed(value_size)
        yield Attention(counts, strides, *sizes, layer.attention, kind, is_one_query, cached), views

    def _rows(self, index: int, reshaped: Shape | None) -> View:
        """An input whose rows are dense. The rows of a growing variable are read where they lie."""
        view = self.view(self.handle(index))
        return view if reshaped is None and view.strides[-1] == view.itemsize else self.input(index)
