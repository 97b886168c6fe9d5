"""Runs a depthwise convolution that is fused with its 1x1 neighbours, and packs each one's weights."""

from collections.abc import Iterable

import attrs

from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.convolution import PanelPacking
from netwright.backends.cpu.kernels.depthwise import pack_taps
from netwright.backends.cpu.passes.inverted_residual import InvertedResidualDescriptor
from netwright.backends.cpu.workloads.base import CpuWorkload


@cpu_workload(InvertedResidualDescriptor)
class CpuInvertedResidualWorkload(CpuWorkload[InvertedResidualDescriptor]):
    def calls(self) -> Iterable[Call]:
        block, buffers = self.parameters.block, [self.input(0)]
        for stage in block.stages:
            first, weights = len(buffers), self.handle(len(buffers)).map()
            if len(weights) != stage.outputs:  # those of a depthwise layer have the channels last
                weights = weights.swapaxes(0, 3)
            packing = pack_taps if stage is block.filter else PanelPacking(1, stage.tile(self.target).width)
            buffers += [self.packed(weights, packing), *map(self.input, range(first + 1, first + stage.buffers))]
        yield attrs.evolve(block, threads=self.threads), [self.output, *buffers]
