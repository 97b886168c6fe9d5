"""Resizes quantized bytes bilinearly."""

import functools
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.integer.requantization import Encoding
from netwright.backends.cpu.kernels.integer.resize import Bilinear, LiteRtBilinear, RealBilinear, neighbour_table
from netwright.backends.cpu.passes.integer import BYTES
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.integer.base import byte_refusal, scale_of
from netwright.backends.cpu.workloads.resize import CpuResizeWorkload
from netwright.backends.reference.integer.resize import litert_has, neighbours
from netwright.core import Array, DataType, Layer, dims
from netwright.core.runtime.binding import Binding
from netwright.layers.requantization import rounding_of


@cpu_workload(L.ResizeDescriptor, data_types=BYTES)
class CpuByteResizeWorkload(CpuResizeWorkload):
    """Adds the bilinear method to what its base does with bytes."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        resize, input, output = layer.descriptor, layer.source().info, layer.output.info
        assert isinstance(resize, L.ResizeDescriptor)
        if resize.method is not L.ResizeMethod.BILINEAR or resize.roi is not None or resize.antialias:
            return super().refusal(layer)
        if np.diff(resize.resized_axes(input.rank)).tolist() != [1]:
            return "it blends bytes only along two neighbouring axes"
        if input.data_type is not output.data_type:
            return f"it blends {input.data_type} only into that type"
        return byte_refusal(input, output) or parameter_refusal(layer.sources[1:])

    def calls(self) -> Iterable[Call]:
        resize, given, result = self.parameters, self.handle(0).info, self.data.outputs[0].info
        assert isinstance(resize, L.ResizeDescriptor)
        if resize.method is not L.ResizeMethod.BILINEAR:
            return super().calls()
        input, output, rounding = self.input(0), self.output, rounding_of(resize)
        first, last = resize.resized_axes(input.ndim)
        is_litert = rounding.is_fixed_point and litert_has(resize, given, result)

        def table(axis: int, binding: Binding) -> Array:
            if not is_litert:
                samples = self.samples(resize, binding)[axis]
                return neighbour_table(samples.indices, samples.weights)
            old, new = binding.evaluate([input.shape[axis], output.shape[axis]])
            pairs = neighbours(old, max(new, 1), resize.coordinates, given.data_type is DataType.UINT8)
            return neighbour_table(*(np.stack(each, axis=-1) for each in zip(*pairs, strict=True)))

        images, channels = dims.product(input.shape[:first]), fixed(dims.product(input.shape[last + 1 :]))
        old_size, new_size = (each.shape[first : last + 1] for each in (input, output))
        common = images, old_size, new_size, channels, Encoding.of(given), Encoding.of(result)
        kernel: Bilinear = (
            LiteRtBilinear(*common) if is_litert else RealBilinear(*common, scale_of(given), scale_of(result), rounding)
        )
        return [(kernel, [output, input, *(self.table(functools.partial(table, axis)) for axis in (first, last))])]
