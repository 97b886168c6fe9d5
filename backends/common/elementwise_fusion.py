"""Joins elementwise layers into chains, so that only the last result goes to memory."""

from collections.abc import Iterable, Sequence

import attrs

from netwright import layers as L
from netwright.backends.common.formulas import ELEMENTWISE, Formulas, Link, formula
from netwright.core import Array, BaseDescriptor, DataType, IRule, Layer, Patch, Proposal, TensorInfo, layer_type, rule
from netwright.layers.checks import broadcast_shapes


@layer_type()
class ChainDescriptor(BaseDescriptor):
    """Several elementwise layers as one. Its inputs broadcast against each other."""

    links: tuple[Link, ...]

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        return TensorInfo(broadcast_shapes(*(each.shape for each in inputs)), inputs[0].data_type)


def links_of(layer: Layer, formulas: Formulas = formula) -> tuple[Link, ...]:
    """Express a layer as a chain. The result is empty unless it is elementwise, on floats, and has a formula."""
    if isinstance(layer.descriptor, ChainDescriptor):
        return layer.descriptor.links
    if not isinstance(layer.descriptor, ELEMENTWISE):
        return ()
    sources = layer.connected_sources
    is_float = {each.info.data_type for each in (*sources, layer.output)} in ({DataType.FLOAT32}, {DataType.FLOAT16})
    return chain_of(layer.descriptor, [each.constant for each in sources], formulas) if is_float else ()


def chain_of(
    descriptor: BaseDescriptor, constants: Sequence[Array | None], formulas: Formulas = formula
) -> tuple[Link, ...]:
    """Express a workload's descriptor as a chain, or as an empty one. `constants` has an entry for each input."""
    if isinstance(descriptor, ChainDescriptor):
        return descriptor.links
    link = Link.of(descriptor, constants, formulas)
    return (link,) if link else ()


def chain_rule(most_links: int, most_inputs: int, formulas: Formulas = formula) -> IRule:
    """Make the rule that joins an elementwise layer to the one before it, within the limits of a backend's kernel."""

    @rule(*ELEMENTWISE, ChainDescriptor)
    def extend_chain(layer: Layer) -> Proposal:
        if not (later := links_of(layer, formulas)):
            return "it has no floating-point formula"
        sources = layer.connected_sources
        for joint in dict.fromkeys(sources):
            # A result that is broadcast would be computed many times over.
            if joint.info.size != layer.output.info.size or any(slot.layer is not layer for slot in joint.consumers):
                continue
            earlier = links_of(joint.layer, formulas)
            inputs = [each for each in dict.fromkeys([*joint.layer.connected_sources, *sources]) if each is not joint]
            if not earlier or len(earlier) + len(later) > most_links or len(inputs) > most_inputs:
                continue
            places = {each: place for place, each in enumerate(inputs)}
            first = renumbered(earlier, [places[each] for each in joint.layer.connected_sources], len(inputs))
            places[joint] = len(inputs) + len(earlier) - 1
            second = renumbered(later, [places[each] for each in sources], places[joint] + 1)
            patch = Patch(joint.layer, layer)
            return patch.replace(layer.output, L.apply(ChainDescriptor(links=first + second), *map(patch.tap, inputs)))
        return "it is not the only reader of an elementwise result of its own size"

    return extend_chain


def renumbered(links: tuple[Link, ...], inputs: Iterable[int], first_result: int) -> tuple[Link, ...]:
    """Renumber links to be part of another chain, where their inputs and their first result have these numbers."""
    places = [*inputs, *range(first_result, first_result + len(links))]
    return tuple(attrs.evolve(link, operands=tuple(places[each] for each in link.operands)) for link in links)
