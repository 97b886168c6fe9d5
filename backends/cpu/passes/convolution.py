"""Turns each convolution or FullyConnected into a Fused layer, which then takes the elementwise layers after it."""

import math

import attrs

from netwright import layers as L
from netwright.backends.common.epilogue import BaseFusedDescriptor, Broadcast, Epilogue, epilogue_rule
from netwright.backends.common.formulas import is_power
from netwright.backends.cpu.kernels.epilogue import ADD_BIAS
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.core import Array, BaseDescriptor, Layer, Patch, Proposal, TensorInfo, layer_type, rule

CONVOLUTIONS = L.Convolution2dDescriptor, L.DepthwiseConvolution2dDescriptor, L.FullyConnectedDescriptor
"""The weighted sums that CpuAcc's convolution kernels can run."""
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
    def of(head: BaseDescriptor, input: TensorInfo, weights: TensorInfo, output: TensorInfo) -> "Geometry":
        """Measure a layer. A FullyConnected is a 1x1 convolution of one pixel for each row."""
        shape, result = input.static_shape, output.static_shape
        if not isinstance(head, L.WindowDescriptor):
            point = Axis(size=1, count=1)
            return Geometry(Window(math.prod(shape[:-1]), point, point, shape[-1]), 1, result[-1])
        assert head.weighted_sum
        groups = shape[-1] if head.weighted_sum.input_axis is None else head.weighted_sum.groups
        return Geometry(Window.of(head, weights.static_shape[1:3], shape, result), groups, result[-1])

    @property
    def is_depthwise(self) -> bool:
        """Whether each of several channels is a group of its own."""
        return 1 < self.groups == self.window.channels == self.outputs

    @property
    def needs_padded_copy(self) -> bool:
        """Whether the kernel needs the input copied into a border of zeros. The depthwise one pads as it goes."""
        return self.window.is_padded and not self.is_depthwise


@layer_type()
class FusedDescriptor(BaseFusedDescriptor):
    """A layer with weights, and its epilogue.

    Nothing reads the second output: it is scratch that the planner shares.
    """

    def whole_epilogue(self, has_bias: bool) -> Epilogue:
        """The epilogue as kernels take it, which starts with adding the bias."""
        return ADD_BIAS.then(self.epilogue) if has_bias else self.epilogue

    def output_names(self) -> tuple[str, ...]:
        return "output", "scratch"

    def infer(
        self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None, *operands: TensorInfo
    ) -> tuple[TensorInfo, TensorInfo]:
        (output,) = self.head.output_infos([input, weights, bias])
        geometry = Geometry.of(self.head, input, weights, output)
        return output, TensorInfo(geometry.window.padded_shape if geometry.needs_padded_copy else (0,))


@rule(*CONVOLUTIONS)
def start_fusion(layer: Layer) -> Proposal:
    """Wrap a layer with weights in a Fused layer whose epilogue is still empty."""
    patch, fused = Patch(layer), FusedDescriptor(head=layer.descriptor)
    return patch.replace(layer.output, L.apply_many(fused, *patch.tap_inputs(layer))[0])


def _fuse(head: Layer, later: Epilogue) -> FusedDescriptor | None:
    """Append `later` to a Fused layer's epilogue, if the code stays short and `ResultWriter` loads its operand."""
    fused = head.descriptor
    if not (isinstance(fused, FusedDescriptor) and head.outputs[0].sole_consumer):
        return None
    epilogue = fused.epilogue.then(later)
    is_short = len(epilogue.links) <= _MOST_LINKS and not any(is_power(link.descriptor) for link in later.links)
    return fused.with_changes(epilogue=epilogue) if is_short and Broadcast.OTHER not in later.operands else None


fuse_epilogue = epilogue_rule(_fuse)
