"""Depthwise convolutions that are fused with their neighbours."""

from collections.abc import Iterable

import attrs

from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload
from netwright.backends.cpu.kernels.convolution import PanelPacking
from netwright.backends.cpu.kernels.depthwise import pack_taps
from netwright.backends.cpu.passes.inverted_residual import BlockDescriptor


@cpu_workload(BlockDescriptor)
class CpuBlockWorkload(CpuWorkload[BlockDescriptor]):
    def calls(self) -> Iterable[Call]:
        block, buffers = self.parameters.block, [self.input(0)]
        for stage in block.stages:
            first, weights = len(buffers), self.handle(len(buffers)).map()
            if len(weights) != stage.outputs:  # those of a depthwise layer have the channels last
                weights = weights.swapaxes(0, 3)
            packing = pack_taps if stage is block.filter else PanelPacking(1, stage.tile(self.target).width)
            buffers += [self.packed(weights, packing), *map(self.input, range(first + 1, first + stage.buffers))]
        yield attrs.evolve(block, threads=self._cpu.options.threads), [self.output, *buffers]
