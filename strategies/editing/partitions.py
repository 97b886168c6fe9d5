"""Splits a network into pieces that run one after another, or moves such pieces into layers."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import cast

import networkx as nx

from netwright.core import (
    BaseDescriptor,
    Dim,
    INetwork,
    Layer,
    OutputSlot,
    Patch,
    SymbolicDim,
    apply_patch,
    dims,
    require,
)
from netwright.core.graph.fields import held
from netwright.core.graph.metadata import copy_metadata
from netwright.core.graph.names import unused_name
from netwright.core.graph.region import Region
from netwright.core.graph.traversal import is_stateful, remove_unused
from netwright.layers import ReadStateDescriptor, StandInDescriptor, WriteStateDescriptor
from netwright.layers.control.state import VariableDescriptor, variables_of
from netwright.strategies.editing.grouping import Group, Label, group_layers
from netwright.strategies.editing.lookup import LayerLike, checked_network, layer_of
from netwright.strategies.editing.names import growing_names
from netwright.strategies.editing.subgraphs import as_piece


def partition(network: INetwork, assign: Callable[[Layer], Label]) -> list[tuple[Label, INetwork]]:
    """Split a network into few pieces, and return each with its label, in running order. `network` is not changed.

    Start with a dict of the network's inputs, and update it with the outputs of each piece. It then has the inputs of
    the next piece, and at last the network's outputs, by their names. For two labels no fewer pieces will do.

    Args:
        network: The network to split. Layers that no output and no variable needs are left out.
        assign: It gives a computing layer its label, such as the name of a device.

    Example:
        >>> network = nw.trace(lambda x: L.softmax(L.relu(x)) + L.exp(x), x=nw.TensorInfo((4,)))
        >>> for label, piece in nw.partition(network, lambda layer: "cpu" if layer.type_name == "Softmax" else "npu"):
        ...     print(label, piece.inputs.names, piece.outputs.names)
        npu ('x',) ('relu#1', 'exp#1')
        cpu ('relu#1',) ('softmax#1',)
        npu ('softmax#1', 'exp#1') ('output',)
    """
    require(callable(assign), f"`assign` is a function from a layer to its label, not {assign!r:.80}")
    tellers = _tellers(checked_network(network))
    graph = _dependencies(network, tellers)
    labels = {layer: assign(layer) for layer in network.layers if layer in graph}
    for layer, label in labels.items():
        require(isinstance(label, Hashable), f"{layer} gets the label {label!r:.80}; return a string or a number")
    groups = group_layers(graph, labels) or [Group(cast("Label", None), [])]
    keys = _keys(network)
    regions = [_region(group.layers, keys) for group in groups]
    for region in regions:
        for name in sorted(_untold_names(region.network) & tellers.keys()):
            region.copy_of(tellers[name])
    place = {layer: index for index, group in enumerate(groups) for layer in group.layers}
    results = _results(network, regions, place)
    pieces = []
    for group, region, own in zip(groups, regions, results, strict=True):
        # A piece that only updates variables still needs an output to be run.
        spare = itertools.islice((slot for layer in group.layers for slot in layer.outputs), 1)
        piece = as_piece(network, region, own or {keys[slot]: slot for slot in spare})
        piece.metadata = copy_metadata(network.metadata)
        pieces.append((group.label, piece))
    return pieces


def outline(
    network: INetwork, layers: Iterable[LayerLike], describe: Callable[[INetwork], BaseDescriptor]
) -> list[Layer]:
    """Replace some layers by as few new ones as can be without a cycle, each holding a piece, and return those.

    A backend's `lower` claims its share so. Stateful layers stay as they are, since their state is the model's.

    Args:
        network: The network to change.
        layers: The layers to replace, or their names. A piece gets the constants that its layers read.
        describe: It makes the descriptor for a piece. That layer has the piece's inputs and outputs, in order.
    """
    chosen = {layer_of(network, layer) for layer in layers}
    labels = {layer: layer in chosen and not is_stateful(layer) for layer in network.layers if layer.computes}
    added: list[Layer] = []
    with network.transaction():
        for is_chosen, members in group_layers(_data_flow(labels), labels, first=[False]):
            if is_chosen:
                added += _replace(members, describe)
    return [layer for layer in added if layer in network]


def _replace(layers: Sequence[Layer], describe: Callable[[INetwork], BaseDescriptor]) -> Sequence[Layer]:
    """Put one layer in the place of a group, or none if nothing reads its results."""
    region, inside, patch = _region(layers, {}), set(layers), Patch(*layers)
    results = [slot for layer in layers for slot in layer.outputs if any(s.layer not in inside for s in slot.consumers)]
    if not results:
        remove_unused(layers)
        return []
    for slot in results:
        region.network.add_output(slot.name, region.copies[slot])
    holder = patch.network.add_layer(describe(region.network), [patch.tap(each) for each in region.inputs.values()])
    require(len(holder.outputs) == len(results), f"{holder} must have an output for each of its piece's {len(results)}")
    for old, new in zip(results, holder.outputs, strict=True):
        patch.replace(old, new)
    applied = apply_patch(patch, "outline")
    assert not isinstance(applied, str), applied  # a group has no cycle, and all that is read of it is replaced
    return applied.added


def _region(layers: Sequence[Layer], names: Mapping[OutputSlot, str]) -> Region:
    """Copy some layers with their constants. All else that they read becomes an input."""
    inside = set(layers)
    region = Region([], lambda tensor: tensor.layer.computes and tensor.layer not in inside, names)
    for layer in layers:
        for source in layer.connected_sources:
            region.copy_of(source)
        region.add_layer(layer)
    return region


def _results(network: INetwork, regions: Sequence[Region], place: Mapping[Layer, int]) -> list[dict[str, OutputSlot]]:
    """List what each region has to give, by name: outputs of the network, and what later regions read."""
    results: list[dict[str, OutputSlot]] = [{} for _ in regions]
    inputs = set(network.inputs.names)
    for output in network.outputs:
        # One that is called like an input comes last, or it would take that input's place too early.
        index = -1 if output.name in inputs else place.get(output.source().layer, -1)
        regions[index].copy_of(output.source())
        results[index][output.name] = output.source()
    for region in regions:
        for key, tensor in region.inputs.items():
            if tensor.layer in place:
                results[place[tensor.layer]][key] = tensor
    return results


def _data_flow(layers: Collection[Layer]) -> "nx.DiGraph[Layer]":
    graph: nx.DiGraph[Layer] = nx.DiGraph()
    graph.add_nodes_from(layers)
    graph.add_edges_from((s.layer, layer) for layer in layers for s in layer.connected_sources if s.layer.computes)
    return graph


def _dependencies(network: INetwork, tellers: Mapping[str, OutputSlot]) -> "nx.DiGraph[Layer]":
    """Link the computing layers that a run needs: each after its sources, and those of one variable in a ring."""
    graph = _data_flow(layers := [layer for layer in network.layers if layer.computes])
    written, users = variables_of(layers, WriteStateDescriptor), defaultdict(list)
    for layer in layers:
        for variable in sorted(variables_of([layer], VariableDescriptor) & written):
            users[variable].append(layer)
        for name in sorted({name for size in _used_sizes(layer) for name in dims.names_in(size)} & tellers.keys()):
            if tellers[name].layer.computes:  # the length of a variable that grows
                graph.add_edge(tellers[name].layer, layer)
    for variable, ring in users.items():
        graph.add_edges_from(itertools.pairwise([*ring, ring[0]]), variable=variable)
    ends = [*(each.source().layer for each in network.outputs), *filter(is_stateful, layers)]
    needed = set().union(*nx.bfs_layers(graph.reverse(copy=False), [*filter(graph.has_node, ends)]))
    graph.remove_nodes_from([layer for layer in layers if layer not in needed])
    return graph


def _tellers(network: INetwork) -> dict[str, OutputSlot]:
    """Choose a tensor that tells each named size: a required input if there is one, or else another or a variable."""
    defaults = network.input_defaults
    inputs = sorted(network.inputs, key=lambda layer: layer.name in defaults)
    reads = [layer for layer in network.layers if isinstance(layer.descriptor, ReadStateDescriptor)]
    tellers: dict[str, OutputSlot] = {}
    for layer in (*inputs, *reads):
        for size in layer.output.info.shape:
            if isinstance(size, SymbolicDim) and size.name:
                tellers.setdefault(size.name, layer.output)
    return tellers


def _untold_names(piece: INetwork) -> set[str]:
    """Find the names that a piece's layers use and that a run could not bind, even once derived sizes have names."""
    given = {size for info in piece.input_infos.values() for size in info.shape if isinstance(size, SymbolicDim)}
    # Sizes in bodies are not renamed.
    sizes = (size for layer in piece.layers for size in _used_sizes(layer) if layer.bodies or size not in given)
    told = {size.name for size in given} | growing_names(piece)
    return {name for size in sizes for name in dims.names_in(size)} - told


def _used_sizes(layer: Layer) -> Iterator[Dim]:
    """Yield the symbolic sizes in a computing layer's parameters, and the names that its bodies take from outside."""
    if layer.computes and not isinstance(layer.descriptor, StandInDescriptor):  # whose types declare names
        yield from (size for _, size in held(layer.descriptor, SymbolicDim))
    for body in layer.bodies.values():
        own = [size for info in body.input_infos.values() for size in info.shape]
        sizes = [*own, *(size for inner in body.layers for size in _used_sizes(inner))]
        yield from (dims.as_dim(name) for size in sizes for name in dims.names_in(size) if name not in own)


def _keys(network: INetwork) -> dict[OutputSlot, str]:
    """Name the tensors for the one dict that joins the pieces, where inputs and outputs have the first claim."""
    keys = {layer.output: layer.name for layer in network.inputs}
    taken = {*keys.values()}
    for output in network.outputs:
        if output.name not in taken:
            keys.setdefault(output.source(), output.name)
    taken.update(network.outputs.names)
    others = [slot for layer in network.layers for slot in layer.outputs if slot not in keys]
    for slot in sorted(others, key=lambda slot: slot.name in taken):
        keys[slot] = unused_name(slot.name, taken)
        taken.add(keys[slot])
    return keys
