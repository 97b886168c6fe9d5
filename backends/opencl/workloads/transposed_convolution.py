"""Runs transposed convolutions: in tiles if the weights are constant and finite, and otherwise tap by tap."""

import itertools
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal, type_refusal
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.transposed_convolution import (
    Axis,
    PhasePacking,
    gathered_taps,
    phase_product,
    tiled_phases,
)
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.workloads.base import FLOATS, ClWorkload
from netwright.core import Layer


@cl_workload(L.TransposeConvolutionDescriptor)
class ClTransposeConvolutionWorkload(ClWorkload[L.TransposeConvolutionDescriptor]):
    takes_epilogue = True

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([*layer.sources[:3], layer.output], FLOATS) or parameter_refusal(layer.sources[3:])

    def kernels(self) -> Iterable[Kernel]:
        layer, groups, weights_shape = self.parameters, self.parameters.groups, self.input_shape(1)
        order = layer.layout.permutation_to(L.DataLayout.NHWC, len(weights_shape))
        input, destination = self.input(0).transposed(order), self.destination.transposed(order)
        sizes, counts = input.shape[1:-1], destination.shape[1:-1]
        _, taps, depth = layer.layout.unpack(weights_shape)
        cropped = layer.cropped_before(sizes, taps, counts)
        axes = list(map(Axis, sizes, counts, taps, layer.strides, layer.dilations, cropped))

        constant, bias = self.constant(1), self.optional_input(2)
        if constant is None or (depth == 1 and groups > 1) or not input.size or not np.isfinite(constant).all():
            moved = *order[1:], order[0]  # the output channels go last
            weights = self.input(1).transposed(moved) if constant is None else self.uploaded(constant.transpose(moved))
            yield gathered_taps(input, weights, bias, destination, axes, groups, self.tuning)
            return
        for phases in itertools.product(*(axis.phases() for axis in axes)):
            packing = PhasePacking.of(phases, groups, phase_product(input, destination, phases, groups), self.tuning)
            packed = self.uploaded(constant.transpose(order), packing)
            yield tiled_phases(input, packed, bias, destination, phases, groups, self.tuning)
