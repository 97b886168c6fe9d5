"""Decides what a picture shows, before it is laid out or written in any format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum

import attrs

from netwright.core import ConstTensor, Layer, OutputSlot, Trait
from netwright.core.graph.editor import any_order
from netwright.core.graph.inference import settled
from netwright.layers import StandInDescriptor

_MOST_CONSTANT_LINES = 5
_MOST_VALUES_IN_A_LINE = 4
_MOST_LEVELS = 24  # frames are drawn by recursion
_MOST_VISITS = 3  # a box for a scope that is strewn over the graph would tie all its arrows in a knot
_MOST_LAYERS_SHOWN_WHOLE = 40
_SHARE_THAT_OPENS = 0.4  # an encoder and a decoder, but not three blocks


@attrs.frozen
class Swatch:
    """A colour and its meaning: one entry of the legend, which is sorted by `rank`."""

    rank: int
    label: str
    color: str


@attrs.frozen
class Mark:
    """A box's colour, and the reason for it."""

    swatch: Swatch
    note: str = ""
    """A line in the layer's box."""
    facts: tuple[tuple[str, str], ...] = ()
    """What the page adds when the layer is clicked."""
    amount: float = 0.0
    """The number behind the colour, where a scope shows its layers' largest."""


FAULTY = Swatch(-1, "invalid", "#f98f88")


@attrs.frozen
class Coloring:
    """A way to colour boxes: the legend's title, and functions that mark each layer and each scope."""

    title: str
    mark: Callable[[Layer], Mark]
    mark_scope: Callable[[str, Sequence["Node"]], Mark]
    """It is given the scope's whole name, and the boxes of the layers in it, those of bodies last."""


@attrs.frozen
class Folding:
    """Which scopes are open, in the page's first view or for good."""

    depth: int | None = None
    """The levels of scopes to show, the last of them closed."""
    can_open: bool = False
    """Whether the reader can open a scope. If not, all are open by default."""

    def opens(self, depth: int, layers: int, all_layers: int, has_fault: bool) -> bool:
        """Decide on a scope that is `depth` levels down, and holds some of a graph's layers."""
        if self.depth is not None:
            return depth < self.depth
        is_most = layers > _SHARE_THAT_OPENS * all_layers
        return not self.can_open or has_fault or is_most or all_layers <= _MOST_LAYERS_SHOWN_WHOLE


@attrs.frozen(eq=False)
class Node:
    """A layer's box: a title, lines of text, and the graphs of its bodies."""

    layer: Layer
    title: str
    lines: tuple[str, ...]
    mark: Mark
    bodies: tuple["Graph", ...]


@attrs.frozen(eq=False)
class Scope:
    """A scope's box, which opens to show the boxes in it."""

    path: str
    """Its name, after those of the scopes around it."""
    title: str
    lines: tuple[str, ...]
    mark: Mark
    members: tuple["Node | Scope", ...]
    is_open: bool


@attrs.frozen(eq=False)
class Connection:
    """A tensor that one layer's box gives to another's."""

    source: Node
    target: Node
    slot: str
    """The name of the target's input slot."""
    tensor: OutputSlot


@attrs.frozen(eq=False)
class Graph:
    """The boxes and arrows of one network or body."""

    title: str
    nodes: tuple[Node, ...]
    """Every layer's box, producers first."""
    members: tuple[Node | Scope, ...]
    """The boxes that lie in no scope's box."""
    connections: tuple[Connection, ...]

    def all_nodes(self) -> Iterator[Node]:
        """Yield each layer's box, and after it those in its bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()


def boxes_in(members: Iterable[Node | Scope], closed_too: bool) -> Iterator[Node | Scope]:
    """Yield each box, and after it those in its bodies or, if it is an open scope, in that."""
    for member in members:
        yield member
        if isinstance(member, Node):
            for body in member.bodies:
                yield from boxes_in(body.members, closed_too)
        elif member.is_open or closed_too:
            yield from boxes_in(member.members, closed_too)


class Picture:
    """Graphs side by side, under one legend."""

    def __init__(self, title: str, graphs: Iterable[Graph], legend_title: str, can_open: bool) -> None:
        self.title, self.graphs, self.legend_title, self.can_open = title, tuple(graphs), legend_title, can_open
        nodes = (node for graph in self.graphs for node in graph.all_nodes())
        self.numbers = {node: number for number, node in enumerate(nodes)}
        """Files identify nodes by number, since a name can be any text."""
        boxes = [box for graph in self.graphs for box in boxes_in(graph.members, closed_too=can_open)]
        self.scopes = {scope: number for number, scope in enumerate(box for box in boxes if isinstance(box, Scope))}
        self.legend = sorted({box.mark.swatch for box in boxes}, key=attrs.astuple)


def graph_of(title: str, layers: Iterable[Layer], coloring: Coloring, folding: Folding) -> Graph:
    """Make the boxes and connections for `layers`. A Constant has a box only if no layer's box can list it."""
    nodes = {layer: _node(layer, coloring, folding) for layer in layers if not _is_folded(layer)}
    connections = (
        Connection(nodes[source.layer], node, slot.name, source)
        for layer, node in nodes.items()
        for slot in layer.inputs
        if (source := slot.source) is not None and source.layer in nodes
    )
    boxes = tuple(nodes.values())
    return Graph(title, boxes, tuple(_Grouping(boxes, coloring, folding).members(boxes)), tuple(connections))


class _Grouping:
    """Puts the boxes of one graph into those of their scopes."""

    def __init__(self, nodes: Sequence[Node], coloring: Coloring, folding: Folding) -> None:
        self._nodes, self._coloring, self._folding = nodes, coloring, folding
        levels = 0 if folding.depth == 0 else _MOST_LEVELS
        self._parts = {node: scope.split("/")[:levels] if (scope := node.layer.scope) else [] for node in nodes}
        self._position = {node: position for position, node in enumerate(nodes)}
        self._layers = sum(node.layer.computes for node in nodes)

    def members(self, nodes: Sequence[Node], depth: int = 0, outer_depth: int = 0) -> Iterator[Node | Scope]:
        """Group boxes that share `depth` levels of scopes by the next. The box around them shows `outer_depth`."""
        groups: dict[Node | str, list[Node]] = {}
        for node in nodes:
            parts = self._parts[node]
            groups.setdefault(parts[depth] if len(parts) > depth else node, []).append(node)
        for group in groups.values():  # a scope gets a box only if that has more than one box in it
            if len(group) == 1:
                yield group[0]
            elif self._holds_one_scope(group, depth + 1) or self._visits(group) > _MOST_VISITS:
                yield from self.members(group, depth + 1, outer_depth)
            else:
                yield self._scope(group, depth + 1, outer_depth)

    def _holds_one_scope(self, nodes: Sequence[Node], depth: int) -> bool:
        inner = {tuple(self._parts[node][depth : depth + 1]) for node in nodes}
        return len(inner) == 1 and inner != {()}

    def _visits(self, nodes: Sequence[Node]) -> int:
        """Count how often one path can enter a group of boxes. Only what follows its first exit can lead back."""
        inside = {node.layer for node in nodes}
        visits = dict.fromkeys(inside, 1)
        exits = (
            node
            for node in nodes
            if any(reader.layer not in inside for slot in node.layer.outputs for reader in slot.consumers)
        )
        for node in self._nodes[self._position[next(exits, nodes[-1])] : self._position[nodes[-1]] + 1]:
            layer = node.layer
            sources = (source.layer for source in layer.connected_sources)
            counts = (visits.get(each, 0) + (layer in inside and each not in inside) for each in sources)
            visits[layer] = max([int(layer in inside), *counts])
        return max(visits.values())

    def _scope(self, nodes: Sequence[Node], depth: int, outer_depth: int) -> Scope:
        parts = self._parts[nodes[0]][:depth]
        path, layers = "/".join(parts), sum(node.layer.computes for node in nodes)
        everything = [*nodes, *(inner for node in nodes for body in node.bodies for inner in body.all_nodes())]
        faults = sum(bool(settled(node.layer).causes) for node in everything)
        mark = Mark(FAULTY, f"{faults:,} invalid") if faults else self._coloring.mark_scope(path, everything)
        lines = (f"{layers:,} layer{'s' * (layers != 1)}", *([mark.note] if mark.note else []))
        is_open = self._folding.opens(depth, layers, self._layers, bool(faults))
        members = tuple(self.members(nodes, depth, depth))
        return Scope(path, "/".join(parts[outer_depth:]), lines, mark, members, is_open)


def lines_in(node: Node, scope: Scope | None) -> tuple[str, ...]:
    """Give the lines of a layer's box, without the part of its name that the box around it has."""
    name, *rest = node.lines
    if scope and name.lstrip("/").startswith(f"{scope.path}/"):
        name = name.lstrip("/")[len(scope.path) + 1 :]
    return name, *rest


def type_of(tensor: OutputSlot, in_full: bool = False) -> str:
    """Format a tensor's type, or "invalid" if it has none. Its quantization shows only `in_full`."""
    inferred = settled(tensor.layer)
    if not (inferred.sound and inferred.infos):
        return "invalid"
    info = inferred.infos[tensor.index]
    return str(info if in_full else attrs.evolve(info, quantization=None))


def values_text(values: Iterable[object]) -> str:
    """Join numbers with commas, floats to five digits."""
    return ", ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in values)


def printable(text: str, most: int | None = None) -> str:
    """Escape what XML forbids or a reader cannot see, and cut the middle out of a text that is longer than `most`."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    if most is None or len(text) <= most:
        return text
    head = most * 2 // 5
    return f"{text[:head]}…{text[head + 1 - most :]}"


def _is_folded(layer: Layer) -> bool:
    """Tell whether a layer is a Constant that the boxes of its readers list, so that it needs none."""
    if layer.computes or layer.binding_id is not None:
        return False
    return layer.output.is_used and all(slot.layer.computes for slot in layer.output.consumers)


def _node(layer: Layer, coloring: Coloring, folding: Folding) -> Node:
    constants = [
        f"{slot.name} {_constant(source, tensor)}"
        for slot in layer.inputs
        if (source := slot.source) is not None and (tensor := source.const_tensor) and _is_folded(source.layer)
    ]
    if len(constants) > _MOST_CONSTANT_LINES:
        constants[_MOST_CONSTANT_LINES - 1 :] = [f"and {len(constants) - _MOST_CONSTANT_LINES + 1} more constants"]
    mark = coloring.mark(layer)
    lines = [layer.name, *constants, *([mark.note] if mark.note else [])]
    bodies = tuple(graph_of(field, any_order(body), coloring, folding) for field, body in layer.bodies.items())
    return Node(layer, _title(layer), tuple(lines), mark, bodies)


def _constant(source: OutputSlot, tensor: ConstTensor) -> str:
    elements = tensor.info.elements
    if elements and len(elements) <= _MOST_VALUES_IN_A_LINE and tensor.info.rank <= 1:
        return f"= {values_text(elements)}"
    return type_of(source)


def _title(layer: Layer) -> str:
    """Title a box with its layer's type. For a type of many operations, such as Activation, name the operation."""
    descriptor = layer.descriptor
    if isinstance(descriptor, StandInDescriptor):
        return f"StandIn {descriptor.operator}"
    variant = getattr(descriptor, "function", None) or getattr(descriptor, "operation", None)
    if not isinstance(variant, Enum):
        return layer.type_name
    word = variant.name.title().replace("_", "")
    return word if Trait.ELEMENTWISE in descriptor.traits else f"{layer.type_name} {word}"
