"""Joining the elementwise layers that no other kernel took, so that only the last result goes to memory."""

import attrs

from netwright import layers as L
from netwright.backends.formulas import ELEMENTWISE, Link
from netwright.core import (
    BaseDescriptor,
    DataType,
    IRule,
    Layer,
    OutputSlot,
    Patch,
    Proposal,
    TensorInfo,
    layer_type,
    rule,
)
from netwright.layers.checks import broadcast_shapes

# Beyond these, addresses and values no longer stay in registers.
_MOST_LINKS, _MOST_INPUTS = 16, 8


@layer_type()
class ChainDescriptor(BaseDescriptor):
    links: tuple[Link, ...]

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        return TensorInfo(broadcast_shapes(*(each.shape for each in inputs)))


def links_of(layer: Layer) -> tuple[Link, ...]:
    """The layer as a chain, which is empty if it cannot be one."""
    if isinstance(layer.descriptor, ChainDescriptor):
        return layer.descriptor.links
    if not isinstance(layer.descriptor, ELEMENTWISE):
        return ()
    sources = _sources(layer)
    is_float = all(each.info.data_type is DataType.FLOAT32 for each in (*sources, layer.output))
    link = Link.of(layer.descriptor, [each.constant for each in sources]) if is_float else None
    return (link,) if link else ()


@rule(*ELEMENTWISE, ChainDescriptor)
def extend_chain(layer: Layer) -> Proposal:
    if not (later := links_of(layer)):
        return "it has no float32 formula"
    for joint in dict.fromkeys(_sources(layer)):
        # A result that is broadcast would be computed many times over.
        if joint.info.size != layer.output.info.size or any(slot.layer is not layer for slot in joint.consumers):
            continue
        earlier = links_of(joint.layer)
        inputs = [each for each in dict.fromkeys([*_sources(joint.layer), *_sources(layer)]) if each is not joint]
        if not earlier or len(earlier) + len(later) > _MOST_LINKS or len(inputs) > _MOST_INPUTS:
            continue
        places = {each: place for place, each in enumerate(inputs)}
        first = _renumbered(earlier, [places[each] for each in _sources(joint.layer)], len(inputs))
        places[joint] = len(inputs) + len(earlier) - 1
        second = _renumbered(later, [places[each] for each in _sources(layer)], places[joint] + 1)
        patch = Patch(joint.layer, layer)
        return patch.replace(layer.output, L.apply(ChainDescriptor(links=first + second), *map(patch.tap, inputs)))
    return "it is not the only reader of an elementwise result of its own size"


def _sources(layer: Layer) -> list[OutputSlot]:
    return [source for source in layer.sources if source]


def _renumbered(links: tuple[Link, ...], inputs: list[int], first_result: int) -> tuple[Link, ...]:
    places = [*inputs, *range(first_result, first_result + len(links))]
    return tuple(attrs.evolve(link, operands=tuple(places[each] for each in link.operands)) for link in links)


RULES: tuple[IRule, ...] = (extend_chain,)
