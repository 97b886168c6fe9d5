"""Joining the elementwise layers that no other kernel took, so that only the last result goes to memory."""

from collections.abc import Callable, Sequence

import attrs

from netwright import layers as L
from netwright.backends.common.formulas import ELEMENTWISE, Formulas, Link, formula
from netwright.core import (
    Array,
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


@layer_type()
class ChainDescriptor(BaseDescriptor):
    links: tuple[Link, ...]

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        return TensorInfo(broadcast_shapes(*(each.shape for each in inputs)), inputs[0].data_type)


def links_of(layer: Layer, formulas: Formulas = formula) -> tuple[Link, ...]:
    """The layer as a chain, which is empty if it cannot be one."""
    if isinstance(layer.descriptor, ChainDescriptor):
        return layer.descriptor.links
    if not isinstance(layer.descriptor, ELEMENTWISE):
        return ()
    sources = _sources(layer)
    is_float = {each.info.data_type for each in (*sources, layer.output)} in ({DataType.FLOAT32}, {DataType.FLOAT16})
    return chain_of(layer.descriptor, [each.constant for each in sources], formulas) if is_float else ()


def chain_of(
    descriptor: BaseDescriptor, constants: Sequence[Array | None], formulas: Formulas = formula
) -> tuple[Link, ...]:
    """As `links_of`, for a workload on floats. `constants` has an entry for each input."""
    if isinstance(descriptor, ChainDescriptor):
        return descriptor.links
    link = Link.of(descriptor, constants, formulas)
    return (link,) if link else ()


def chain_rule(most_links: int, most_inputs: int, as_links: Callable[[Layer], tuple[Link, ...]] = links_of) -> IRule:
    @rule(*ELEMENTWISE, ChainDescriptor)
    def extend_chain(layer: Layer) -> Proposal:
        if not (later := as_links(layer)):
            return "it has no floating-point formula"
        for joint in dict.fromkeys(_sources(layer)):
            # A result that is broadcast would be computed many times over.
            if joint.info.size != layer.output.info.size or any(slot.layer is not layer for slot in joint.consumers):
                continue
            earlier = as_links(joint.layer)
            inputs = [each for each in dict.fromkeys([*_sources(joint.layer), *_sources(layer)]) if each is not joint]
            if not earlier or len(earlier) + len(later) > most_links or len(inputs) > most_inputs:
                continue
            places = {each: place for place, each in enumerate(inputs)}
            first = renumbered(earlier, [places[each] for each in _sources(joint.layer)], len(inputs))
            places[joint] = len(inputs) + len(earlier) - 1
            second = renumbered(later, [places[each] for each in _sources(layer)], places[joint] + 1)
            patch = Patch(joint.layer, layer)
            return patch.replace(layer.output, L.apply(ChainDescriptor(links=first + second), *map(patch.tap, inputs)))
        return "it is not the only reader of an elementwise result of its own size"

    return extend_chain


def _sources(layer: Layer) -> list[OutputSlot]:
    return layer.connected_sources


def renumbered(links: tuple[Link, ...], inputs: list[int], first_result: int) -> tuple[Link, ...]:
    """The links as part of another chain, where their inputs and results have these numbers."""
    places = [*inputs, *range(first_result, first_result + len(links))]
    return tuple(attrs.evolve(link, operands=tuple(places[each] for each in link.operands)) for link in links)
