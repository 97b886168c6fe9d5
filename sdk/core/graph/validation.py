"""Finds what makes a network invalid. The Validator and `network.edit()` both ask here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import networkx as nx

from netwright.core.errors import Fault
from netwright.core.graph.boundary import InputDescriptor
from netwright.core.graph.fields import held, may_hold
from netwright.core.graph.inference import rule_faults
from netwright.core.graph.layer import Layer
from netwright.core.types.dims import SymbolicDim, names_in

if TYPE_CHECKING:
    from netwright.core.graph.network import INetwork


def cycle_faults(network: INetwork) -> Iterator[Fault]:
    """Yield one fault for each group of layers that feed each other."""
    layers, cyclic = network._editor.order()
    if not cyclic:
        return
    graph, position = network.graph, {layer: index for index, layer in enumerate(layers)}
    for members in sorted(nx.strongly_connected_components(graph), key=lambda c: min(map(position.__getitem__, c))):
        first = min(members, key=lambda layer: layer.guid)
        if len(members) > 1 or graph.has_edge(first, first):
            ring = [edge[0].name for edge in nx.find_cycle(graph.subgraph(members), first)]
            route = " -> ".join(map(repr, [*ring, ring[0]]))
            yield first.fault(f"it is part of a cycle, {route}; disconnect one of these connections")


def binding_faults(network: INetwork) -> Iterator[Fault]:
    """Yield a fault for each input or output whose binding id another has."""
    for layers in (network.inputs, network.outputs):
        holders: dict[int | None, Layer] = {}
        for layer in layers:
            if (holder := holders.setdefault(layer.binding_id, layer)) is not layer:
                yield layer.fault(f"its binding id {layer.binding_id} is also that of {holder}; choose another")


def layer_faults(layer: Layer) -> Iterator[Fault]:
    """Yield a layer's own faults: inputs that are missing or do not fit, and dimensions that no input has."""
    yield from rule_faults(layer)
    if isinstance(layer.descriptor, InputDescriptor) or not may_hold(layer.descriptor, SymbolicDim):
        return
    used = {name for _, dim in held(layer.descriptor, SymbolicDim) for name in names_in(dim)}
    for name in sorted(name for name in used if not _has_dimension(layer.network, name)):
        yield layer.fault(f"it uses the dimension {name!r}, which no input has; use the name of an input's dimension")


def all_faults(network: INetwork) -> Iterator[Fault]:
    """Yield every fault of a network and of its bodies."""
    yield from cycle_faults(network)
    yield from binding_faults(network)
    for layer in network._editor.order()[0]:
        yield from layer_faults(layer)
        for body in layer.bodies.values():
            yield from all_faults(body)


def _has_dimension(network: INetwork, name: str) -> bool:
    editor, owner = network._editor, network.owner
    is_given = name in editor.inputs.dimension_names or name in editor.state_dimensions
    return is_given or (owner is not None and _has_dimension(owner.network, name))
