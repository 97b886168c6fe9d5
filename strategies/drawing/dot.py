"""Writes a picture in Graphviz's DOT language."""

from collections.abc import Iterable, Iterator

from netwright.strategies.drawing.levels import Box, direct_arrows
from netwright.strategies.drawing.picture import Graph, Node, Picture, Scope, boxes_in, lines_in, printable

_LONGEST_LINE = 120


def as_dot(picture: Picture) -> str:
    """Return the DOT source. Bodies, open scopes and the legend are clusters."""
    lines = [
        "digraph {",
        f'  graph [fontname="Helvetica", labelloc=t, ranksep=0.3, label={_quoted(picture.title)}]',
        '  node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", color="#6b7480"]',
        '  edge [fontname="Helvetica", fontsize=9, color="#6b7480", arrowsize=0.7]',
    ]
    for index, graph in enumerate(picture.graphs):
        statements = _statements(graph, picture)
        lines += _cluster(str(index), [graph.title], statements) if graph.title else statements
    legend = (
        f"  key{index} [label={_quoted(swatch.label)}, fillcolor={_quoted(swatch.color)}, height=0.25]"
        + (f"; key{index - 1} -> key{index} [style=invis]" if index else "")
        for index, swatch in enumerate(picture.legend)
    )
    return "\n".join([*lines, *_cluster("legend", [picture.legend_title], legend), "}", ""])


def _statements(graph: Graph, picture: Picture) -> Iterator[str]:
    yield from _boxes(graph.members, None, picture)
    for arrow in direct_arrows(graph):
        label = f" [label={_quoted(' ' + arrow.label)}]" if arrow.label else ""
        yield f"  {_id(arrow.source, picture)} -> {_id(arrow.target, picture)}{label}"


def _boxes(members: Iterable[Node | Scope], around: Scope | None, picture: Picture) -> Iterator[str]:
    for box in members:
        name, color = _id(box, picture), _quoted(box.mark.swatch.color)
        if isinstance(box, Node):
            yield f"  {name} [label={_quoted(box.title, *lines_in(box, around))}, fillcolor={color}]"
            for index, body in enumerate(box.bodies):
                yield from _cluster(f"{picture.numbers[box]}_{index}", [body.title], _statements(body, picture))
                shown = boxes_in(body.members, closed_too=False)
                if first := next((each for each in shown if isinstance(each, Node) or not each.is_open), None):
                    yield f"  {name} -> {_id(first, picture)} [style=dotted, arrowhead=none]"
        elif box.is_open:
            title, outline = [box.title, ", ".join(box.lines)], f"color={color}, penwidth=3"
            yield from _cluster(name, title, _boxes(box.members, box, picture), outline)
        else:
            yield f"  {name} [label={_quoted(box.title, *box.lines)}, fillcolor={color}, peripheries=2]"


def _id(box: Box, picture: Picture) -> str:
    assert isinstance(box, Node | Scope)
    return f"n{picture.numbers[box]}" if isinstance(box, Node) else f"s{picture.scopes[box]}"


def _cluster(name: str, title: Iterable[str], statements: Iterator[str], outline: str = 'color="#aab2bd"') -> list[str]:
    head = [f"  subgraph cluster_{name} {{", f"    graph [label={_quoted(*title)}, style=rounded, {outline}]"]
    return [*head, *(f"  {line}" for line in statements), "  }"]


def _quoted(*lines: str) -> str:
    """Quote the lines of a label, in which Graphviz reads both backslash escapes and HTML entities."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line, _LONGEST_LINE).translate(escapes) for line in lines) + '"'
