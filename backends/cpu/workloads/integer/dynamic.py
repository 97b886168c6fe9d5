"""Runs dynamic quantization, and the products and convolutions of the plain bytes that it gives."""

from collections.abc import Iterable, Sequence

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import constant_value, type_refusal
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.integer.dynamic import MOST_CHUNKS, DynamicQuantize, Range
from netwright.backends.cpu.kernels.integer.linalg import IntegerBatchProduct
from netwright.backends.cpu.kernels.integer.requantization import ComputedEncoding, PlainSums
from netwright.backends.cpu.passes.convolution import Geometry
from netwright.backends.cpu.passes.integer import FusedSumsDescriptor, infos_and_constants, packing_refusal
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.convolution import require_channels_last
from netwright.backends.cpu.workloads.integer.convolution import convolution_kernel
from netwright.backends.cpu.workloads.integer.linalg import batch_axes
from netwright.core import Array, BaseDescriptor, Dim, Layer, TensorInfo, require
from netwright.core.runtime.views import View


@cpu_workload(L.DynamicQuantizeDescriptor)
class CpuDynamicQuantizeWorkload(AnySizeWorkload[L.DynamicQuantizeDescriptor]):
    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal(layer.sources)

    @property
    def condition(self) -> Dim:
        return 1  # an empty tensor has a scale too

    def calls(self) -> Iterable[Call]:
        input, ranges = self.input(0), self.temporary((MOST_CHUNKS, 2))
        require(input.dtype == np.float32, "CpuAcc quantizes only float32; use CpuRef's workload")
        yield Range(input.size), [ranges, input]
        yield DynamicQuantize(input.size), [*map(self.view, self.data.outputs), input, ranges]


def _refusal(head: BaseDescriptor, infos: Sequence[TensorInfo | None], constants: Sequence[Array | None]) -> str | None:
    if not isinstance(head, L.IntegerMatMulDescriptor):
        return packing_refusal(head, infos, constants)
    for zero_point, axis in zip(infos[2:], (-2, -1), strict=True):
        if zero_point and zero_point.size != 1 and zero_point.size != (1, 1, *zero_point.shape)[axis]:
            return "it takes one zero point for a matrix, or one for each row on the left and column on the right"
    return None


@cpu_workload(FusedSumsDescriptor, L.IntegerMatMulDescriptor, L.IntegerConvolution2dDescriptor)
class CpuPlainSumsWorkload(AnySizeWorkload[BaseDescriptor]):
    """Runs a layer whose weights can be packed as a convolution, and any other as a product of computed matrices."""

    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        is_fused = isinstance(layer.descriptor, FusedSumsDescriptor)
        return None if is_fused else _refusal(layer.descriptor, *infos_and_constants(layer))

    def calls(self) -> Iterable[Call]:
        layer, handles = self.parameters, self.data.inputs[:4]
        head, epilogue = (layer.head, layer.epilogue) if isinstance(layer, FusedSumsDescriptor) else (layer, None)
        infos = [self.info(each) if each else None for each in handles]
        constants = list(map(constant_value, handles))
        require(not (reason := _refusal(head, infos, constants)), f"CpuAcc cannot run this layer: {reason}")
        if packing_refusal(head, infos, constants):
            yield self._batch_product()
            return
        input, weights, output = self.info(self.handle(0)), self.handle(1).map(), self.info(self.data.outputs[0])
        if isinstance(head, L.IntegerConvolution2dDescriptor):
            head, groups = head.as_convolution(), head.groups
            require_channels_last(head)
        else:
            head, groups, weights = L.FullyConnectedDescriptor(), 1, weights.reshape(weights.shape[-2:]).T
        input = input.with_shape((*input.shape[:-1], weights.shape[-1] * groups))
        geometry = Geometry.of(head, input, TensorInfo(weights.shape), output, self.typical)
        zero_points = (0,) if constants[3] is None else tuple(constants[3].ravel().tolist())
        encoding, finisher = ComputedEncoding.at(input.data_type, 3), PlainSums(geometry.outputs, epilogue)
        kernel = convolution_kernel(geometry, encoding, finisher, weights, zero_points, self.target)
        packed = self.packed(weights, kernel.packing(self.target, zero_points))
        yield kernel, [self.output, self.input(0), packed, self._zero_point(2), *self.inputs_from(4)]

    def _zero_point(self, index: int) -> View:
        return self.input(index) if self.data.inputs[index] else View.of(np.zeros(1, np.uint8))

    def _batch_product(self) -> Call:
        left, right, zero_points = self.input(0), self.input(1), [self._zero_point(2), self._zero_point(3)]
        encodings = [ComputedEncoding.at(self.handle(n).info.data_type, 3 + n) for n in range(2)]
        varies = tuple(fixed(each.size) > 1 for each in zero_points)
        (rows, depth), batch = left.shape[-2:], batch_axes(left, right, self.output)
        kernel = IntegerBatchProduct(rows, depth, right.shape[-1], batch, encodings[0], encodings[1], None, varies)
        return kernel, [self.output, left, right, *zero_points]
