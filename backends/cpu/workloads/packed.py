"""Runs the products and the gathers whose weights are packed."""

from collections.abc import Hashable, Iterable
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.kernels.packed import BlockGather, BlockProduct, Groups
from netwright.backends.cpu.passes.packed import (
    PackedGatherDescriptor,
    PackedMatrix,
    PackedProductDescriptor,
    stays_packed,
)
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.gather import IndexingWorkload
from netwright.backends.reference.quantization.packed import Blocking, decoded, unpacked
from netwright.core import Array, ConstTensorHandle, Layer, dims, require
from netwright.core.runtime.views import View


def _place(array: Array | None) -> Hashable:
    return None if array is None else (array.ctypes.data, array.shape, array.strides, array.dtype)


@attrs.frozen
class _Packing:
    """Turns a matrix's bytes into panels of `width` rows, or without a width into floats."""

    matrix: PackedMatrix
    scales: Array | None = attrs.field(eq=_place)
    zero_points: Array | None = attrs.field(eq=_place)
    width: int | None = None

    @staticmethod
    def of(workload: AnySizeWorkload[Any], matrix: PackedMatrix, data: int, scales: int) -> tuple[Array, "_Packing"]:
        """The bytes at input `data`, and their packing with the input `scales` and the one after it."""
        handles = [workload.data.inputs[index] for index in (data, scales, scales + 1)]
        is_constant = all(isinstance(each, ConstTensorHandle | None) for each in handles)
        require(is_constant, "CpuAcc packs weights; give them a ConstTensorHandle")
        factors, points = (each.map() if each else None for each in handles[1:])
        return workload.handle(data).map(), _Packing(matrix, factors, points)

    @property
    def _is_centred(self) -> bool:
        """Whether the integers are unsigned with zero in the middle. Flipping their top bit saves a subtraction."""
        form, points = Blocking.of(self.matrix.layer), self.zero_points
        return not form.is_signed and points is not None and not points.ndim and bool(points == 2 ** (form.bits - 1))

    @property
    def groups(self) -> Groups:
        """How a panel stores each of its columns, which is a row of the matrix."""
        form, size, is_centred = Blocking.of(self.matrix.layer), self.matrix.group_size, self._is_centred
        assert size
        depth, has_points = self.matrix.info.static_shape[1], self.zero_points is not None and not is_centred
        return Groups(depth, size, form.bits, form.is_signed or is_centred, has_points, form.has_minimums)

    def __call__(self, data: Array) -> Array:
        matrix = self.matrix
        if self.width is None:
            return decoded(matrix.layer, data, self.scales, self.zero_points).astype(matrix.layer.data_type.numpy)
        parts = unpacked(matrix.layer, data, self.scales, None if self._is_centred else self.zero_points)
        steps, *header = (each.T if matrix.is_transposed else each for each in parts if each is not None)
        groups, (height, length) = self.groups, matrix.oriented(Blocking.of(matrix.layer).block_shape)
        if self._is_centred:
            steps ^= 2 ** (groups.bits - 1)
        blocks = np.ix_(np.arange(len(steps)) // height, np.arange(groups.count) * groups.size // length)
        return groups.panels(steps, [each[blocks] for each in header], self.width)


@cpu_workload(PackedProductDescriptor)
class CpuPackedProductWorkload(AnySizeWorkload[PackedProductDescriptor]):
    only_float32 = False

    def calls(self) -> Iterable[Call]:
        layer, input = self.parameters, self.input(0)
        data, packing = _Packing.of(self, layer.matrix, 1, 3)
        bias = [self.input(2)] if self.data.inputs[2] else []
        rows, columns = dims.product(input.shape[:-1]), layer.matrix.info.static_shape[0]
        product = BlockProduct.of(rows, columns, packing.groups, layer.whole_epilogue(bool(bias)), self.target)
        panels = self.packed(data, attrs.evolve(packing, width=product.tile.width))
        yield product, [self.output, input, panels, *bias, *self.inputs_from(layer.head_inputs)]


@cpu_workload(PackedGatherDescriptor)
class CpuPackedGatherWorkload(IndexingWorkload[PackedGatherDescriptor]):
    def calls(self) -> Iterable[Call]:
        matrix, indices = self.parameters.matrix, self.input(1)
        (data, packing), shape = _Packing.of(self, matrix, 0, 2), matrix.info.static_shape
        bad_index = yield from self.checking(shape, [0])
        kernel = BlockGather(indices.size, shape[0], packing.groups, indices.itemsize)
        yield kernel, [self.output, self.packed(data, attrs.evolve(packing, width=1)), indices, bad_index]


@cpu_workload(L.DequantizePackedDescriptor)
class CpuDequantizePackedWorkload(AnySizeWorkload[L.DequantizePackedDescriptor]):
    """The lowering leaves this layer only where its floats are needed after all, as by a reader on another backend."""

    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        if any(each.const_tensor is None for each in layer.connected_sources):
            return "its inputs are not constant, so cannot be packed"
        return None if stays_packed(layer) else "it has no kernel that takes these weights packed for every reader"

    def calls(self) -> Iterable[Call]:
        floats = self.packed(*_Packing.of(self, PackedMatrix(self.parameters), 0, 1))
        return copies(self.output, View.of(floats), self.target.lanes)
