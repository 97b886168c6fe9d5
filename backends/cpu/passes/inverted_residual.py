"""Fuses a depthwise convolution with the 1x1 convolutions before and after it, as in MobileNetV2's blocks."""

import math

from netwright import layers as L
from netwright.backends.common.epilogue import Broadcast
from netwright.backends.cpu.codegen.target import host_target
from netwright.backends.cpu.kernels.inverted_residual import InvertedResidual, Stage
from netwright.backends.cpu.kernels.register_tile import RowTile
from netwright.backends.cpu.passes.convolution import FusedDescriptor, Geometry
from netwright.core import BaseDescriptor, Layer, Patch, Proposal, TensorInfo, layer_type, rule

# The time to store a vector and load it in the next layer, in vector multiply-adds.
_TRAFFIC_IN_CACHE, _TRAFFIC_BEYOND_CACHE = 2, 4
_CROWDING = 1.03  # the stages evict each other's weights from the first-level cache


@layer_type()
class InvertedResidualDescriptor(BaseDescriptor):
    """Up to three convolutions as one layer. After the image come each stage's weights and its epilogue's operands."""

    block: InvertedResidual

    def infer(self, input: TensorInfo, *operands: TensorInfo) -> TensorInfo:
        return TensorInfo((*self.block.window.output_shape, self.block.stages[-1].outputs))


@rule(FusedDescriptor)
def fuse_inverted_residual(layer: Layer) -> Proposal:
    """Merge a depthwise convolution with both of its 1x1 neighbours if that pays, or else with one."""
    geometry = _geometry(layer)
    if geometry is None or not geometry.is_depthwise:
        return "it is not a depthwise convolution"
    source, reader = layer.source(), layer.output.sole_consumer
    before, after = source.layer, reader and reader.layer
    expand = before if source.sole_consumer and _is_pointwise(before) and _fits_a_row(before) else None
    project = after if after and _is_pointwise(after) and after.source().layer is layer and _fits_a_row(layer) else None
    for first, last in ((expand, project), (None, project), (expand, None)):
        block = InvertedResidual(
            geometry.window, _stage(first) if first else None, _stage(layer), _stage(last) if last else None
        )
        if (first or last) and fusion_pays(block):
            return _fused(block, [each for each in (first, layer, last) if each])
    return "it has no neighbour that is faster when fused with it"


def fusion_pays(block: InvertedResidual) -> bool:
    """Whether the traffic that fusion saves outweighs the poorer tiles of a single row."""
    target, window = host_target(), block.window
    row_bytes = window.x.size * window.channels * 4
    held = (block.ring + 1) * row_bytes + sum(stage.inputs * stage.outputs * 4 for stage in block.products)
    gain = 0.0
    for stage in block.products:
        rows = window.y.size if stage is block.expand else window.y.count
        between = window.batch * rows * stage.columns * window.channels
        traffic = _TRAFFIC_BEYOND_CACHE if between * 4 > target.cache_bytes // 2 else _TRAFFIC_IN_CACHE
        pixels = window.batch * rows * stage.columns
        alone = RowTile.best(target, pixels, stage.outputs).cost(target, pixels, stage.outputs)
        fused = window.batch * rows * stage.tile(target).cost(target, stage.columns, stage.outputs)
        gain += traffic * between / target.lanes - (fused * _CROWDING - alone) * stage.inputs
    return gain > 0 and held <= target.cache_bytes


def _fused(block: InvertedResidual, layers: list[Layer]) -> Patch:
    patch = Patch(*layers)
    inputs = [layers[0].source(), *(source for layer in layers for source in layer.sources[1:] if source is not None)]
    return patch.replace(layers[-1].output, L.apply(InvertedResidualDescriptor(block=block), *map(patch.tap, inputs)))


def _geometry(layer: Layer) -> Geometry | None:
    fused = layer.descriptor
    if not isinstance(fused, FusedDescriptor) or not isinstance(fused.head, L.WindowDescriptor):
        return None
    input, weights, output = layer.source().info, layer.source("weights").info, layer.output.info
    is_unfit = not (input.is_static and output.is_static and math.prod(input.static_shape + output.static_shape))
    return None if is_unfit else Geometry.of(fused.head, input, weights, output)


def _is_pointwise(layer: Layer) -> bool:
    geometry = _geometry(layer)
    if geometry is None or geometry.groups > 1:
        return False
    window = geometry.window
    return window.taps == window.y.stride == window.x.stride == 1 and not window.is_padded


def _fits_a_row(layer: Layer) -> bool:
    """Whether the layer's result can go to a row of scratch memory, where no whole operand lines up with it."""
    return Broadcast.WHOLE not in _stage(layer).epilogue.operands


def _stage(layer: Layer) -> Stage:
    assert isinstance(layer.descriptor, FusedDescriptor)
    epilogue = layer.descriptor.whole_epilogue(has_bias=layer.sources[2] is not None)
    *_, columns, outputs = layer.output.info.static_shape
    return Stage(columns, layer.source().info.static_shape[-1], outputs, epilogue)
