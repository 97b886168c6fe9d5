"""Turns the connections between layers into arrows between the boxes that are drawn, some of which are scopes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import attrs

from netwright.core import OutputSlot
from netwright.strategies.drawing.picture import Connection, Graph, Node, Scope, type_of


@attrs.frozen(eq=False)
class Port:
    """A tag inside a scope's box, which says where a tensor comes from or goes to."""

    name: str
    is_input: bool


Box = Node | Scope | Port
_Piece = tuple[Box, Box, Connection]
"""The part of a connection that lies between two boxes."""


@attrs.frozen(eq=False)
class Arrow:
    """One connection between two layers' boxes, or all those between two other boxes."""

    source: Box
    target: Box
    slot: str
    """The name of the input slot that reads it first."""
    label: str
    """The tensor's type, on its first arrow only, or the number of tensors."""


@attrs.frozen
class Level:
    """What lies directly in a graph or a scope. Each is laid out alone, so that a page can open and close it."""

    boxes: Sequence[Box]
    arrows: Sequence[Arrow]


def name_of(box: Box) -> str:
    """Name a box, for a reader that has no arrow from it."""
    return box.layer.name if isinstance(box, Node) else box.title if isinstance(box, Scope) else box.name


def direct_arrows(graph: Graph) -> list[Arrow]:
    """Make arrows that cross the frames of open scopes, and end at closed ones."""
    shown = {
        node: next((scope for scope in scopes if not scope.is_open), node)
        for node, scopes in _scopes_around(graph.members)
    }
    pieces = ((shown[each.source], shown[each.target], each) for each in graph.connections)
    return _arrows(piece for piece in pieces if piece[0] is not piece[1] or isinstance(piece[0], Node))


def levels_of(graph: Graph) -> dict[Scope | None, Level]:
    """Cut each connection at the scopes that it leaves and enters. The graph's own level is under None."""
    around = dict(_scopes_around(graph.members))
    within: dict[Scope | None, list[_Piece]] = defaultdict(list)
    entering: dict[Scope | None, list[tuple[Box, Connection]]] = defaultdict(list)
    leaving: dict[Scope | None, list[tuple[Box, Connection]]] = defaultdict(list)
    for each in graph.connections:
        left, entered = around[each.source], around[each.target]
        shared = sum(a is b for a, b in zip(left, entered, strict=False))
        sources: list[Box] = [*left[shared:], each.source]
        targets: list[Box] = [*entered[shared:], each.target]
        within[left[shared - 1] if shared else None].append((sources[0], targets[0], each))
        for scope, inner in zip(left[shared:], sources[1:], strict=True):
            leaving[scope].append((inner, each))
        for scope, inner in zip(entered[shared:], targets[1:], strict=True):
            entering[scope].append((inner, each))
    members = {None: graph.members} | {scope: scope.members for scopes in around.values() for scope in scopes}
    return {key: _level(boxes, within[key], entering[key], leaving[key]) for key, boxes in members.items()}


def _scopes_around(
    members: Iterable[Node | Scope], outer: tuple[Scope, ...] = ()
) -> Iterator[tuple[Node, tuple[Scope, ...]]]:
    for member in members:
        if isinstance(member, Node):
            yield member, outer
        else:
            yield from _scopes_around(member.members, (*outer, member))


def _level(
    members: Sequence[Box],
    within: Sequence[_Piece],
    entering: Sequence[tuple[Box, Connection]],
    leaving: Sequence[tuple[Box, Connection]],
) -> Level:
    """Add the ports. None is needed where one tensor enters at the only first box, or leaves from the only last."""
    firsts = set(members).difference(target for _, target, _ in within)
    lasts = set(members).difference(source for source, _, _ in within)
    inputs: dict[Node, Port] = {}
    if not _is_plain(entering, firsts):
        inputs = {each.source: Port(each.source.layer.name, is_input=True) for _, each in entering}
    readers: dict[Box, dict[str, None]] = defaultdict(dict)
    for box, each in () if _is_plain(leaving, lasts) else leaving:
        readers[box][each.target.layer.name] = None
    outputs = {
        box: Port(next(iter(names)) + (f" and {len(names) - 1} more" if len(names) > 1 else ""), is_input=False)
        for box, names in readers.items()
    }
    pieces = [
        *((inputs[each.source], box, each) for box, each in entering if inputs),
        *within,
        *((box, outputs[box], each) for box, each in leaving if outputs),
    ]
    return Level([*inputs.values(), *members, *outputs.values()], _arrows(pieces))


def _is_plain(crossing: Sequence[tuple[Box, Connection]], ends: set[Box]) -> bool:
    return len({(box, each.tensor) for box, each in crossing}) == 1 and ends == {crossing[0][0]}


def _arrows(pieces: Iterable[_Piece]) -> list[Arrow]:
    bundles: dict[object, list[_Piece]] = defaultdict(list)
    for source, target, each in pieces:
        joins_layers = isinstance(source, Node) and isinstance(target, Node)
        bundles[each if joins_layers else (source, target)].append((source, target, each))
    arrows = []
    labelled: set[frozenset[OutputSlot]] = set()
    for bundle in bundles.values():
        (source, target, first), tensors = bundle[0], frozenset(each.tensor for _, _, each in bundle)
        label = "" if tensors in labelled else type_of(first.tensor) if len(tensors) == 1 else f"{len(tensors)} tensors"
        arrows.append(Arrow(source, target, first.slot, label))
        labelled.add(tensors)
    return arrows
