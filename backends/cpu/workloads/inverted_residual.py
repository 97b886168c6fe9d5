"""Runs a depthwise convolution that is fused with its 1x1 neighbours, and packs each one's weights."""

from collections.abc import Iterable

import attrs

from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.convolution import PanelPacking
from netwright.backends.cpu.kernels.depthwise import pack_taps
from netwright.backends.cpu.passes.convolution import outputs_first
from netwright.backends.cpu.passes.inverted_residual import InvertedResidualDescriptor
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.core import Array
from netwright.core.runtime.views import View


@cpu_workload(InvertedResidualDescriptor)
class CpuInvertedResidualWorkload(AnySizeWorkload[InvertedResidualDescriptor]):
    def calls(self) -> Iterable[Call]:
        block = self.parameters.block([self.info(each) for each in self.data.inputs if each], self.typical)
        buffers: list[Array | View] = [self.input(0)]
        for stage, fused in zip(block.stages, self.parameters.stages, strict=True):
            first, weights = len(buffers), outputs_first(fused.head, self.handle(len(buffers)).map())
            packing = pack_taps if stage is block.filter else PanelPacking(1, stage.tile(self.target).width)
            buffers += [self.packed(weights, packing), *map(self.input, range(first + 1, first + stage.buffers))]
        yield attrs.evolve(block, threads=self.threads), [self.output, *buffers]
