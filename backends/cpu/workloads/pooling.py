"""Runs pooling over one, two or three axes, on floats."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.pooling import Pooling
from netwright.backends.cpu.kernels.window import Window
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.convolution import require_channels_last


@cpu_workload(L.Pooling1dDescriptor, L.Pooling2dDescriptor, L.Pooling3dDescriptor)
class CpuPoolingWorkload(AnySizeWorkload[L.PoolingDescriptor]):
    def calls(self) -> Iterable[Call]:
        pooling, input = self.parameters, self.input(0)
        require_channels_last(pooling)
        window = Window.of(pooling, pooling.window, input.shape, self.output.shape, channels=1)
        yield Pooling(window, input.shape[-1], pooling.algorithm, pooling.count_padding), [self.output, input]
