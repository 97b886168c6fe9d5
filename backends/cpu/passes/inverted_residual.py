"""Fuses a depthwise convolution with the 1x1 convolutions before and after it, as in MobileNetV2's blocks."""

from collections.abc import Callable, Iterator, Sequence

from netwright import layers as L
from netwright.backends.common.epilogue import Broadcast
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.kernels.inverted_residual import InvertedResidual, Stage
from netwright.backends.cpu.kernels.register_tile import RowTile
from netwright.backends.cpu.passes.convolution import FusedDescriptor, Geometry
from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    Dim,
    IRule,
    Layer,
    Patch,
    Proposal,
    TensorInfo,
    dims,
    layer_type,
    rule,
)
from netwright.core.runtime.binding import TYPICAL_SIZE

# The time to store a vector and load it in the next layer, in vector multiply-adds.
_TRAFFIC_IN_CACHE, _TRAFFIC_BEYOND_CACHE = 2, 4
_CROWDING = 1.03  # the stages evict each other's weights from the first-level cache
_WASTED_COLUMNS = 1  # on average, in the last tile of a row whose length has a name


@layer_type()
class InvertedResidualDescriptor(BaseDescriptor):
    """Up to three convolutions as one layer. After the image come each stage's weights and its epilogue's operands."""

    stages: tuple[FusedDescriptor, ...]
    """Each has its bias in its epilogue."""
    expands: bool
    """Whether a stage comes before the depthwise one."""

    def infer(self, input: TensorInfo, *operands: TensorInfo) -> TensorInfo:
        *_, (_, _, _, output) = self._typed(input, operands)
        return output

    def block(self, inputs: Sequence[TensorInfo], guess: Callable[[Dim], int]) -> InvertedResidual:
        """The kernel for inputs of these types."""
        geometries = [Geometry.of(*each, guess) for each in self._typed(inputs[0], inputs[1:])]
        stages = [
            Stage(geometry.window.x.count, geometry.window.channels, geometry.outputs, fused.epilogue)
            for geometry, fused in zip(geometries, self.stages, strict=True)
        ]
        window, expand = (geometries[1].window, stages.pop(0)) if self.expands else (geometries[0].window, None)
        return InvertedResidual(window, expand, stages[0], stages[1] if len(stages) > 1 else None)

    def _typed(
        self, input: TensorInfo, operands: Sequence[TensorInfo]
    ) -> Iterator[tuple[BaseDescriptor, TensorInfo, TensorInfo, TensorInfo]]:
        """Each stage's convolution, with the types of its input, its weights and its output."""
        for stage in self.stages:
            weights, operands = operands[0], operands[1 + len(stage.epilogue.operands) :]
            output = stage.infer(input, weights)
            yield stage.head, input, weights, output
            input = output


def fusion_rule(target: Target) -> IRule:
    """Make the rule for a processor."""

    @rule(FusedDescriptor)
    def fuse_inverted_residual(layer: Layer) -> Proposal:
        """Merge a depthwise convolution with both of its 1x1 neighbours if that pays, or else with one."""
        return _fused(layer, target)

    return fuse_inverted_residual


def _fused(layer: Layer, target: Target) -> Proposal:
    geometry = _geometry(layer)
    if geometry is None or not geometry.is_depthwise:
        return "it is not a depthwise convolution"
    source, reader = layer.source(), layer.output.sole_consumer
    before, after = source.layer, reader and reader.layer
    expand = before if source.sole_consumer and _is_pointwise(before) and _fits_a_row(before) else None
    project = after if after and _is_pointwise(after) and after.source().layer is layer and _fits_a_row(layer) else None
    for first, last in ((expand, project), (None, project), (expand, None)):
        layers = [each for each in (first, layer, last) if each]
        inputs = [layers[0].source(), *(source for each in layers for source in each.connected_sources[1:])]
        fused = InvertedResidualDescriptor(stages=tuple(map(_stage, layers)), expands=first is not None)
        if (first or last) and fusion_pays(fused.block([source.info for source in inputs], _guess), target):
            patch = Patch(*layers)
            return patch.replace(layers[-1].output, L.apply(fused, *map(patch.tap, inputs)))
    return "it has no neighbour that is faster when fused with it"


def fusion_pays(block: InvertedResidual, target: Target) -> bool:
    """Whether the traffic that fusion saves outweighs the poorer tiles of a single row, at typical sizes."""
    window = block.window
    batch, height, _ = window.typical_shape
    if batch * height == 1:  # threads share a block by rows
        return False
    row_bytes = _guess(window.x.size) * window.channels * 4
    held = (block.ring + 1) * row_bytes + sum(stage.inputs * stage.outputs * 4 for stage in block.products)
    gain = 0.0
    for stage in block.products:
        rows = batch * _guess(window.y.size if stage is block.expand else window.y.count)
        pixels = rows * _guess(stage.columns)
        between = pixels * window.channels
        traffic = _TRAFFIC_BEYOND_CACHE if between * 4 > target.cache_bytes // 2 else _TRAFFIC_IN_CACHE
        alone = RowTile.best(target, pixels, stage.outputs).cost(target, pixels, stage.outputs)
        gain += traffic * between / target.lanes - (rows * _row_cost(target, stage) * _CROWDING - alone) * stage.inputs
    return gain > 0 and held <= target.cache_bytes


def _row_cost(target: Target, stage: Stage) -> float:
    """The time of a 1x1 stage's row, for each input channel."""
    tile = stage.tile(target)
    if isinstance(stage.columns, int):
        return tile.cost(target, stage.columns, stage.outputs)
    return tile.cost(target, tile.pixels, stage.outputs) * (_guess(stage.columns) + _WASTED_COLUMNS) / tile.pixels


def _guess(size: Dim) -> int:
    guess = dims.substitute(size, dict.fromkeys(dims.names_in(size), TYPICAL_SIZE))
    return max(1, guess) if isinstance(guess, int) else TYPICAL_SIZE


def _geometry(layer: Layer) -> Geometry | None:
    fused = layer.descriptor
    if type(fused) is not FusedDescriptor or not isinstance(fused.head, L.WindowDescriptor):
        return None
    if layer.source("weights").const_tensor is None:
        return None
    input, weights, output = layer.source().info, layer.source("weights").info, layer.output.info
    if (
        input.rank != 4
        or not isinstance(input.shape[-1], int)
        or any(size in (0, UNKNOWN) for size in input.shape + output.shape)
    ):
        return None
    return Geometry.of(fused.head, input, weights, output)


def _is_pointwise(layer: Layer) -> bool:
    geometry = _geometry(layer)
    if geometry is None or geometry.groups > 1:
        return False
    window = geometry.window
    return window.taps == window.y.stride == window.x.stride == 1 and not window.is_padded


def _fits_a_row(layer: Layer) -> bool:
    """Whether the layer's result can go to a row of scratch memory, where no whole operand lines up with it."""
    return Broadcast.WHOLE not in _stage(layer).epilogue.operands


def _stage(layer: Layer) -> FusedDescriptor:
    fused = layer.descriptor
    assert isinstance(fused, FusedDescriptor)
    return fused.with_changes(epilogue=fused.whole_epilogue(has_bias=layer.sources[2] is not None))
