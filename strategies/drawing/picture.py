"""Decides what a picture shows, before it is laid out or written in any format."""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum

import attrs

from netwright.core import ConstTensor, Layer, OutputSlot, Trait
from netwright.core.graph.editor import any_order
from netwright.core.graph.inference import settled
from netwright.layers import StandInDescriptor

_MOST_CONSTANT_LINES = 5
_MOST_VALUES_IN_A_LINE = 4


@attrs.frozen
class Swatch:
    """A colour and its meaning: one entry of the legend, which is sorted by `rank`."""

    rank: int
    label: str
    color: str


@attrs.frozen
class Mark:
    """A layer's colour, and the reason for it."""

    swatch: Swatch
    note: str = ""
    """A line in the layer's box."""
    facts: tuple[tuple[str, str], ...] = ()
    """What the page adds when the layer is clicked."""


@attrs.frozen
class Coloring:
    """A way to colour layers: the legend's title, and a function that marks each layer."""

    title: str
    mark: Callable[[Layer], Mark]


@attrs.frozen(eq=False)
class Node:
    """A layer's box: a title, lines of text, and the graphs of its bodies."""

    layer: Layer
    title: str
    lines: tuple[str, ...]
    mark: Mark
    bodies: tuple["Graph", ...]


@attrs.frozen(eq=False)
class Arrow:
    """A connection between two boxes."""

    source: Node
    target: Node
    slot: str
    """The name of the target's input slot."""
    label: str
    """The tensor's type, on the arrow to its first reader only."""


@attrs.frozen(eq=False)
class Graph:
    """The boxes and arrows of one network or body."""

    title: str
    nodes: tuple[Node, ...]
    """Producers first."""
    arrows: tuple[Arrow, ...]

    def all_nodes(self) -> Iterator[Node]:
        """Yield each box, and after it those in its bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()


class Picture:
    """Graphs side by side, under one legend."""

    def __init__(self, title: str, graphs: Iterable[Graph], legend_title: str) -> None:
        self.title, self.graphs, self.legend_title = title, tuple(graphs), legend_title
        nodes = (node for graph in self.graphs for node in graph.all_nodes())
        self.numbers = {node: number for number, node in enumerate(nodes)}
        """Files identify nodes by number, since a name can be any text."""
        self.legend = sorted({node.mark.swatch for node in self.numbers}, key=attrs.astuple)


def graph_of(title: str, layers: Iterable[Layer], coloring: Coloring) -> Graph:
    """Make the boxes and arrows for `layers`. A Constant has a box only if no layer's box can list it."""
    nodes = {layer: _node(layer, coloring) for layer in layers if not _is_folded(layer)}
    arrows, labelled = [], set()
    for layer, node in nodes.items():
        for slot in layer.inputs:
            if (source := slot.source) is not None and source.layer in nodes:
                label = "" if source in labelled else type_of(source)
                arrows.append(Arrow(nodes[source.layer], node, slot.name, label))
                labelled.add(source)
    return Graph(title, tuple(nodes.values()), tuple(arrows))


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


def _node(layer: Layer, coloring: Coloring) -> Node:
    constants = [
        f"{slot.name} {_constant(source, tensor)}"
        for slot in layer.inputs
        if (source := slot.source) is not None and (tensor := source.const_tensor) and _is_folded(source.layer)
    ]
    if len(constants) > _MOST_CONSTANT_LINES:
        constants[_MOST_CONSTANT_LINES - 1 :] = [f"and {len(constants) - _MOST_CONSTANT_LINES + 1} more constants"]
    mark = coloring.mark(layer)
    lines = [layer.name, *constants, *([mark.note] if mark.note else [])]
    bodies = tuple(graph_of(field, any_order(body), coloring) for field, body in layer.bodies.items())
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
