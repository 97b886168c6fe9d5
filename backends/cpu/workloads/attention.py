"""Runs Attention, with its heads stored densely or still interleaved."""

from collections.abc import Iterable, Sequence

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import type_refusal
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.attention import Attention, MaskKind
from netwright.backends.cpu.kernels.elementwise import dense_strides
from netwright.backends.cpu.passes.attention import UNMOVED, StridedAttentionDescriptor
from netwright.backends.cpu.workloads.base import CpuWorkload
from netwright.core import DataType, Layer, require


@cpu_workload(L.AttentionDescriptor, StridedAttentionDescriptor)
class CpuAttentionWorkload(CpuWorkload[L.AttentionDescriptor | StridedAttentionDescriptor]):
    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        real = [each for each in layer.connected_sources if each.info.data_type is not DataType.BOOL]
        return type_refusal([*real, layer.output])

    def calls(self) -> Iterable[Call]:
        buffers = [self.output, *self.inputs_from(0)]
        require(
            all(each.dtype in (np.float32, np.bool_) for each in buffers),
            "CpuAcc attends only in float32; use CpuRef's workload",
        )
        layer = self.parameters
        if isinstance(layer, L.AttentionDescriptor):
            shapes = tuple(each.shape for each in buffers[:4])
            layer = StridedAttentionDescriptor(
                attention=layer, shapes=shapes, orders=(UNMOVED,) * 4, output_shape=self.output.shape
            )
        strides, kind = list(map(_strides, layer.shapes, layer.orders)), None
        for mask in buffers[4:]:
            strides.append(dense_strides(mask.shape, 4))
            kind = MaskKind(is_bool=mask.dtype == np.bool_, is_per_query=strides[-1][2] != 0)
        _, (batch, heads, queries, size), _, (_, key_heads, keys, value_size) = layer.shapes
        counts = batch, heads, heads // max(key_heads, 1), queries, keys
        yield Attention(counts, tuple(strides), size, value_size, layer.attention, kind, queries == 1), buffers


def _strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The stride of each of a tensor's four axes, where axis `n` comes at `order[n]` in memory."""
    stored = dense_strides([shape[order.index(place)] for place in UNMOVED], 4)
    return tuple(stored[place] for place in order)
