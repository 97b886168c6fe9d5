"""Puts labelled layers into few groups, each with one label, that can run one after another."""

import bisect
import heapq
import itertools
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import networkx as nx

from netwright.core import InvalidArgumentError, Layer
from netwright.core.graph.traversal import is_stateful

Label = TypeVar("Label", bound=Hashable)


class Group(NamedTuple, Generic[Label]):
    """Layers that share a label, in the network's order."""

    label: Label
    layers: list[Layer]


def group_layers(
    graph: "nx.DiGraph[Layer]", labels: Mapping[Layer, Label], first: Container[Label] = ()
) -> list[Group[Label]]:
    """Group the layers of `labels`, so that no edge of `graph` leads to an earlier group.

    The layers on a cycle of `graph` stay together. An edge that closes one names the reason as its "variable". The
    labels in `first` have the first turn, which spares the others a group wherever it can.
    """
    units = nx.condensation(graph)
    unit_of: dict[Layer, int] = units.graph["mapping"]
    label_of: dict[int, Label] = {}
    for layer, label in labels.items():
        if label_of.setdefault(unit_of[layer], label) != label:
            raise _cannot_part(graph, labels, units.nodes[unit_of[layer]]["members"], layer)
    turns, turn_of = _take_turns(units, label_of, first)
    # What follows from constants alone, such as decoded weights, waits for its readers so that it need not cross.
    turns_of: dict[Label, list[int]] = defaultdict(list)
    for turn, label in enumerate(turns):
        turns_of[label].append(turn)
    for layer in reversed(_fixed(labels)):
        unit, own = unit_of[layer], turns_of[labels[layer]]
        if readers := [turn_of[each] for each in units.successors(unit)]:
            turn_of[unit] = own[bisect.bisect_right(own, min(readers)) - 1]
    in_order = sorted(labels, key=lambda layer: turn_of[unit_of[layer]])
    return [Group(label, list(layers)) for label, layers in itertools.groupby(in_order, labels.__getitem__)]


def _take_turns(
    units: "nx.DiGraph[int]", label_of: Mapping[int, Label], first: Container[Label]
) -> tuple[list[Label], dict[int, int]]:
    """Let the labels take turns, each running all that it can. Return their order, and the turn of each unit.

    The next turn goes to the unit that has the most changes of label on a path ahead of it. With two labels that gives
    the fewest turns: as many as that path needs, or one more if the other label starts an equal path. With more
    labels the fewest is a shortest common supersequence, which is NP-hard to find.
    """
    changes: dict[int, int] = {}
    for unit in reversed(list(nx.topological_sort(units))):
        ahead = (changes[each] + (label_of[each] != label_of[unit]) for each in units.successors(unit))
        changes[unit] = max(ahead, default=0)
    waits_for = dict(units.in_degree)
    ready: dict[Label, list[int]] = defaultdict(list)
    urgent: list[tuple[int, int]] = []

    def make_ready(unit: int) -> None:
        ready[label_of[unit]].append(unit)
        heapq.heappush(urgent, (-changes[unit], unit))

    for unit in units:
        if not waits_for[unit]:
            changes[unit] += len(units) * (label_of[unit] in first)
            make_ready(unit)
    turns: list[Label] = []
    turn_of: dict[int, int] = {}
    while urgent:
        if (leader := heapq.heappop(urgent)[1]) in turn_of:
            continue
        while pending := ready[label_of[leader]]:
            turn_of[unit := pending.pop()] = len(turns)
            for each in units.successors(unit):
                waits_for[each] -= 1
                if not waits_for[each]:
                    make_ready(each)
        turns.append(label_of[leader])
    return turns, turn_of


def _fixed(layers: Iterable[Layer]) -> dict[Layer, None]:
    """Find the layers whose results follow from constants alone, in order."""
    fixed: dict[Layer, None] = {}
    for layer in layers:
        if all(each.const_tensor or each.layer in fixed for each in layer.connected_sources) and not is_stateful(layer):
            fixed[layer] = None
    return fixed


def _cannot_part(
    graph: "nx.DiGraph[Layer]", labels: Mapping[Layer, Any], members: set[Layer], layer: Layer
) -> InvalidArgumentError:
    other = next(each for each in labels if each in members)
    variables = set(nx.get_edge_attributes(graph.subgraph(members), "variable").values())
    return InvalidArgumentError(
        f"{other} has the label {labels[other]!r} and {layer} has {labels[layer]!r}, but the layers from the read to "
        f"the write of the variable {', '.join(map(repr, sorted(variables)))} must be in one piece; give them one "
        "label, or call `state_to_io` first"
    )
