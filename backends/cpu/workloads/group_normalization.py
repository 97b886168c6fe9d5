"""Runs instance and group normalization, on floats."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.common.epilogue import Broadcast, Epilogue
from netwright.backends.common.formulas import Link
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.group_normalization import BlockSums, GroupStatistics, Items, Standardize
from netwright.backends.cpu.passes.convolution import GROUP_NORMALIZATIONS, FusedNormalizationDescriptor
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.convolution import require_channels_last
from netwright.core import BaseDescriptor, Layer, dims


@cpu_workload(FusedNormalizationDescriptor, *GROUP_NORMALIZATIONS)
class CpuGroupNormalizationWorkload(AnySizeWorkload[BaseDescriptor]):
    """What it refuses runs as a LayerNormalization and elementwise layers."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        head, input = _fused(layer.descriptor).head, layer.source().info
        assert isinstance(head, GROUP_NORMALIZATIONS)
        is_fixed = isinstance(input.shape[head.layout.channel_axis(input.rank)], int)
        return super().refusal(layer) or (None if is_fixed else "its number of channels is not fixed")

    def calls(self) -> Iterable[Call]:
        fused, input = _fused(self.parameters), self.input(0)
        layer = fused.head
        assert isinstance(layer, GROUP_NORMALIZATIONS)
        require_channels_last(layer)
        items = Items(input.shape[0], dims.product(input.shape[1:-1]), fixed(input.shape[-1]))
        groups = layer.groups if isinstance(layer, L.GroupNormalizationDescriptor) else items.channels
        sums = self.temporary(items.sums_shape(self.target), np.float64)
        statistics = self.temporary(items.statistics_shape)
        yield BlockSums(items), [sums, input]
        yield GroupStatistics(items, groups, layer.epsilon), [statistics, input, sums]
        epilogue = self._affine().then(fused.epilogue)
        yield Standardize(items, epilogue), [self.output, input, statistics, *self.inputs_from(1)]

    def _affine(self) -> Epilogue:
        """The scale and the bias, as far as the layer has them."""
        epilogue = Epilogue()
        for index, operation in ((1, L.BinaryOperation.MULTIPLY), (2, L.BinaryOperation.ADD)):
            if handle := self.data.inputs[index]:
                link = Link(L.ElementwiseBinaryDescriptor(operation=operation), (0, 1))
                kind = Broadcast.PER_CHANNEL if handle.info.rank else Broadcast.SCALAR
                epilogue = epilogue.then(Epilogue((link,), (kind,)))
        return epilogue


def _fused(layer: BaseDescriptor) -> FusedNormalizationDescriptor:
    return layer if isinstance(layer, FusedNormalizationDescriptor) else FusedNormalizationDescriptor(head=layer)
