"""Wraps convolutions, FullyConnected and group normalizations in layers that take the elementwise layers after them."""

from collections.abc import Callable

import attrs

from netwright import layers as L
from netwright.backends.common.epilogue import BaseFusedDescriptor, Broadcast, Epilogue, epilogue_rule
from netwright.backends.common.formulas import is_power
from netwright.backends.cpu.codegen.halves import HALVES
from netwright.backends.cpu.kernels.epilogue import ADD_BIAS
from netwright.backends.cpu.kernels.window import POINT, Window
from netwright.core import (
    Array,
    BaseDescriptor,
    Dim,
    Layer,
    Patch,
    Proposal,
    SymbolicDim,
    TensorInfo,
    dims,
    layer_type,
    rule,
)
from netwright.core.graph.fields import held

CONVOLUTIONS = L.Convolution2dDescriptor, L.DepthwiseConvolution2dDescriptor, L.FullyConnectedDescriptor
"""The weighted sums that CpuAcc's convolution kernels can run, in floats and in integers."""
FLOAT_CONVOLUTIONS = *CONVOLUTIONS, L.Convolution1dDescriptor, L.Convolution3dDescriptor
TRANSPOSED = L.TransposeConvolution1dDescriptor, L.TransposeConvolution2dDescriptor, L.TransposeConvolution3dDescriptor
GROUP_NORMALIZATIONS = L.GroupNormalizationDescriptor, L.InstanceNormalizationDescriptor
_MOST_LINKS = 4  # each is emitted once for every register of a tile


def outputs_first(head: BaseDescriptor, weights: Array) -> Array:
    """View a layer's weights as [O, ...], which every packing takes."""
    assert head.weighted_sum
    return weights.swapaxes(0, head.weighted_sum.output_axis)


@attrs.frozen
class Geometry:
    """The sizes of a channels-last layer with weights, seen as a grouped convolution with `outputs` channels."""

    window: Window
    groups: int
    outputs: int

    @staticmethod
    def of(
        head: BaseDescriptor,
        input: TensorInfo,
        weights: TensorInfo,
        output: TensorInfo,
        guess: Callable[[Dim], int] | None = None,
    ) -> "Geometry":
        """Measure a layer whose channels have a fixed number. A FullyConnected is a 1x1 convolution of its rows."""
        channels = input.shape[-1]
        assert isinstance(channels, int) and head.weighted_sum
        outputs = weights.static_shape[head.weighted_sum.output_axis]
        if not isinstance(head, L.WindowDescriptor):
            return Geometry(Window(dims.product(input.shape[:-1]), POINT, POINT, channels), 1, outputs)
        groups = channels if head.weighted_sum.input_axis is None else head.weighted_sum.groups
        window = Window.of(head, weights.static_shape[1:-1], input.shape, output.shape, channels, guess)
        return Geometry(window, groups, outputs)

    @property
    def is_depthwise(self) -> bool:
        """Whether each of several channels is a group of its own."""
        return 1 < self.groups == self.window.channels == self.outputs


@layer_type()
class FusedDescriptor(BaseFusedDescriptor):
    """A layer with weights, and its epilogue."""

    def whole_epilogue(self, has_bias: bool) -> Epilogue:
        """The epilogue as kernels take it, which starts with adding the bias."""
        return ADD_BIAS.then(self.epilogue) if has_bias else self.epilogue

    def infer(
        self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None, *operands: TensorInfo
    ) -> TensorInfo:
        wide = TensorInfo(weights.shape) if weights.data_type in HALVES else weights  # as the kernel reads them
        return self.head.output_infos([input, wide, bias])[0]


@layer_type()
class FusedTransposedDescriptor(FusedDescriptor):
    """A transposed convolution, and its epilogue."""


@layer_type()
class FusedNormalizationDescriptor(BaseFusedDescriptor):
    """An instance or group normalization, and its epilogue."""

    def infer(
        self, input: TensorInfo, scale: TensorInfo | None = None, bias: TensorInfo | None = None, *operands: TensorInfo
    ) -> TensorInfo:
        return self.head.output_infos([input, scale, bias])[0]


@rule(*FLOAT_CONVOLUTIONS, *TRANSPOSED, *GROUP_NORMALIZATIONS)
def start_fusion(layer: Layer) -> Proposal:
    """Wrap a layer in a Fused layer whose epilogue is still empty."""
    if any(held(layer.descriptor, SymbolicDim)):
        return "it holds a named size, which binding would not find inside another layer"
    kind: type[BaseFusedDescriptor] = FusedDescriptor
    if isinstance(layer.descriptor, TRANSPOSED):
        kind = FusedTransposedDescriptor
    elif isinstance(layer.descriptor, GROUP_NORMALIZATIONS):
        kind = FusedNormalizationDescriptor
    patch, fused = Patch(layer), kind(head=layer.descriptor)
    return patch.replace(layer.output, L.apply(fused, *patch.tap_inputs(layer)[: fused.head_inputs]))


def _fuse(head: Layer, later: Epilogue) -> BaseFusedDescriptor | None:
    """Append `later` to a Fused layer's epilogue, if the code stays short and `ResultWriter` loads its operand."""
    fused = head.descriptor
    if not (isinstance(fused, FusedDescriptor | FusedNormalizationDescriptor) and head.output.sole_consumer):
        return None
    epilogue = fused.epilogue.then(later)
    is_short = len(epilogue.links) <= _MOST_LINKS and not any(is_power(link.descriptor) for link in later.links)
    return fused.with_changes(epilogue=epilogue) if is_short and Broadcast.OTHER not in later.operands else None


fuse_epilogue = epilogue_rule(_fuse)
