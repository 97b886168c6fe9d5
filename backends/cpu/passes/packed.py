"""Merges a DequantizePacked layer into each product or Gather that reads it, so that its floats are never stored."""

import attrs

from netwright import layers as L
from netwright.backends.cpu.codegen.halves import HALVES
from netwright.backends.cpu.kernels.packed import Groups
from netwright.backends.cpu.passes.convolution import FusedDescriptor
from netwright.backends.cpu.passes.halves import before_widening
from netwright.backends.reference.quantization.packed import Blocking
from netwright.core import (
    BaseDescriptor,
    DataType,
    InputSlot,
    Layer,
    Patch,
    Proposal,
    TensorInfo,
    layer_type,
    rule,
)

_FLOATS = DataType.FLOAT32, *HALVES


@attrs.frozen
class PackedMatrix:
    """The result of a DequantizePacked layer, or its transpose, as a matrix whose rows are cut into blocks."""

    layer: L.DequantizePackedDescriptor
    is_transposed: bool = False

    def oriented(self, pair: tuple[int, ...]) -> tuple[int, ...]:
        """The layer's shape, or that of its blocks, along the axes of this matrix."""
        return pair[::-1] if self.is_transposed else pair

    @property
    def info(self) -> TensorInfo:
        """The matrix's type in the kernels, which decode to float32."""
        return TensorInfo(self.oriented(self.layer.shape))

    @property
    def group_size(self) -> int | None:
        """The size of its groups, or None if the kernels cannot read it."""
        form, shape = Blocking.of(self.layer), self.oriented(self.layer.shape)
        if len(shape) != 2 or 0 in shape or self.layer.data_type not in _FLOATS:
            return None
        return Groups.size_for(shape[1], self.oriented(form.block_shape)[1], form.bits)


@layer_type()
class PackedProductDescriptor(FusedDescriptor):
    """A FullyConnected with packed weights, and its epilogue. The scales and zero points follow the bias."""

    head_inputs: int = 5
    matrix: PackedMatrix

    def infer(
        self,
        input: TensorInfo,
        weights: TensorInfo,
        bias: TensorInfo | None = None,
        scales: TensorInfo | None = None,
        zero_points: TensorInfo | None = None,
        *operands: TensorInfo,
    ) -> TensorInfo:
        return super().infer(input, self.matrix.info, bias)


@layer_type()
class PackedGatherDescriptor(BaseDescriptor):
    """A Gather of the rows of a packed table."""

    matrix: PackedMatrix

    def infer(
        self,
        input: TensorInfo,
        indices: TensorInfo,
        scales: TensorInfo | None = None,
        zero_points: TensorInfo | None = None,
    ) -> TensorInfo:
        return L.GatherDescriptor().infer(self.matrix.info, indices)


def _is_passed(layer: Layer) -> bool:
    """Whether it only transposes a matrix or widens 16-bit floats, which the kernels do for themselves."""
    if type(layer.descriptor) is L.TransposeDescriptor:
        return layer.descriptor.permutation == (1, 0)
    return type(layer.descriptor) is L.CastDescriptor and before_widening(layer.output) is not None


def _packed_source(reader: InputSlot) -> tuple[Layer, PackedMatrix] | None:
    """Find the DequantizePacked layer behind an input, if the kernel of the input's layer can read it packed."""
    if reader.source is None or not _takes_packed(reader):
        return None
    origin, descriptor = reader.source.layer, reader.layer.descriptor
    is_transposed = isinstance(descriptor, L.BatchMatMulDescriptor) and not descriptor.transpose_right
    while _is_passed(origin):
        is_transposed ^= isinstance(origin.descriptor, L.TransposeDescriptor)
        origin = origin.source().layer
    if type(origin.descriptor) is not L.DequantizePackedDescriptor:
        return None
    matrix = PackedMatrix(origin.descriptor, is_transposed)
    is_constant = all(each.const_tensor is not None for each in origin.connected_sources)
    return (origin, matrix) if is_constant and matrix.group_size else None


def _takes_packed(reader: InputSlot) -> bool:
    layer, descriptor = reader.layer, reader.layer.descriptor
    if type(descriptor) is L.GatherDescriptor and reader is layer.inputs[0]:
        has_usual_indices = layer.source(1).info.data_type in (DataType.INT32, DataType.INT64)
        return descriptor.axis in (0, -2) and not descriptor.batch_dims and has_usual_indices
    is_float = all(each.info.data_type in _FLOATS for each in (*layer.connected_sources, *layer.outputs))
    if type(descriptor) is L.BatchMatMulDescriptor:
        return reader is layer.inputs[1] and not descriptor.transpose_left and is_float
    return type(descriptor) is L.FullyConnectedDescriptor and reader.name == "weights" and is_float


def stays_packed(layer: Layer) -> bool:
    """Whether a DequantizePacked layer has readers, and all of them can read it packed."""
    readers = layer.output.consumers
    return bool(readers) and all(stays_packed(s.layer) if _is_passed(s.layer) else _packed_source(s) for s in readers)


@rule(L.FullyConnectedDescriptor, L.BatchMatMulDescriptor, L.GatherDescriptor)
def read_packed(layer: Layer) -> Proposal:
    """Let a product or a Gather read the inputs of the DequantizePacked layer before it."""
    is_product = not isinstance(layer.descriptor, L.GatherDescriptor)
    if (found := _packed_source(layer.inputs[int(is_product)])) is None:
        return "it has no packed weights that a kernel can read"
    (origin, matrix), patch = found, Patch(layer)
    data, scales, points = (None if each is None else patch.tap(each) for each in origin.sources)
    if not is_product:
        rows = L.apply(PackedGatherDescriptor(matrix=matrix), data, patch.tap(layer.source(1)), scales, points)
        wanted = layer.output.info.data_type
        return patch.replace(layer.output, rows if wanted is DataType.FLOAT32 else L.cast(rows, wanted))
    is_dense = isinstance(layer.descriptor, L.FullyConnectedDescriptor)
    input = patch.tap(layer.source(0))
    bias = patch.tap(layer.source(2)) if is_dense and layer.sources[2] is not None else None
    product = PackedProductDescriptor(
        head=layer.descriptor if is_dense else L.FullyConnectedDescriptor(), matrix=matrix
    )
    return patch.replace(layer.output, L.apply(product, input, data, bias, scales, points))
