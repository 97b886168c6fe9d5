"""Products of computed matrices: BatchMatMul and Attention."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload, type_refusal
from netwright.backends.cpu.kernels.attention import Attention, MaskKind
from netwright.backends.cpu.kernels.elementwise import dense_strides
from netwright.backends.cpu.kernels.matrices import Tile
from netwright.backends.cpu.kernels.products import BatchProduct
from netwright.backends.cpu.passes.transformer import UNMOVED, StridedAttentionDescriptor
from netwright.core import DataType, Layer, require


@cpu_workload(L.BatchMatMulDescriptor)
class CpuBatchMatMulWorkload(CpuWorkload[L.BatchMatMulDescriptor]):
    def calls(self) -> Iterable[Call]:
        left, right = self.input(0), self.input(1)
        flips_left = self.parameters.transpose_left
        flips_right = self.parameters.transpose_right or right.ndim == 1
        rows, depth = np.atleast_2d(left).shape[-2:][:: -1 if flips_left else 1]
        columns = np.atleast_2d(right).shape[-2 if flips_right else -1]
        if columns == 1 < rows:  # as its own transpose, the result fills the lanes
            left, right, rows, columns, flips_left, flips_right = right, left, 1, rows, False, not flips_left
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        if math.prod(right.shape[:-2]) == 1 and not flips_left:
            rows, axes = rows * math.prod(batch), []
        else:
            steps = (dense_strides(each.shape[:-2], len(batch)) for each in (left, right))
            axes = list(zip(batch, *steps, strict=True))
        tile = Tile.fitting(self.target, rows, columns)
        yield BatchProduct(rows, depth, columns, tuple(axes), flips_left, flips_right, tile), [self.output, left, right]


@cpu_workload(L.AttentionDescriptor, StridedAttentionDescriptor)
class CpuAttentionWorkload(CpuWorkload[L.AttentionDescriptor | StridedAttentionDescriptor]):
    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        real = [each for each in layer.connected_sources if each.info.data_type is not DataType.BOOL]
        return type_refusal([*real, layer.output])

    def calls(self) -> Iterable[Call]:
        buffers = [self.output, *(self.input(n) for n, handle in enumerate(self.data.inputs) if handle)]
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
    stored = dense_strides([shape[order.index(place)] for place in UNMOVED], 4)
    return tuple(stored[place] for place in order)
