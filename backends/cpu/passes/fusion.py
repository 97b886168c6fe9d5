"""Fusing elementwise layers into the layer with weights before them."""

from netwright import layers as L
from netwright.backends.common.formulas import ELEMENTWISE, formula
from netwright.backends.cpu.kernels.epilogue import Operand, Step
from netwright.backends.cpu.passes.descriptors import WEIGHTED, FusedDescriptor
from netwright.core import IRule, Layer, Patch, Proposal, rule

_MOST_STEPS = 4  # each is emitted once for every register of a tile


@rule(*WEIGHTED)
def start_fusion(layer: Layer) -> Proposal:
    patch = Patch(layer)
    return patch.replace(
        layer.output, L.apply_many(FusedDescriptor(head=layer.descriptor), *patch.tap_inputs(layer))[0]
    )


@rule(*ELEMENTWISE)
def fuse_elementwise(layer: Layer) -> Proposal:
    sources = layer.connected_sources
    # The later of two producers takes it, so that the other's result is ready as it was.
    for index, source in sorted(enumerate(sources), key=lambda pair: -pair[1].layer.guid):
        fused, others = source.layer.descriptor, sources[:index] + sources[index + 1 :]
        if not (isinstance(fused, FusedDescriptor) and source.sole_consumer and len(fused.steps) < _MOST_STEPS):
            continue
        operand = Operand.of(others[0].info.static_shape, source.info.static_shape) if others else None
        if (others and operand is None) or formula(layer.descriptor) is None:
            continue
        patch, step = Patch(source.layer, layer), Step(layer.descriptor, operand, operand_is_left=index == 1)
        inputs = [*patch.tap_inputs(source.layer), *map(patch.tap, others)]
        return patch.replace(layer.output, L.apply_many(fused.with_changes(steps=(*fused.steps, step)), *inputs)[0])
    return "it is not the only reader of a layer with weights, or it broadcasts that layer's result"


RULES: tuple[IRule, ...] = start_fusion, fuse_elementwise
