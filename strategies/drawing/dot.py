"""Writes a picture in Graphviz's DOT language."""

from collections.abc import Iterator

from netwright.strategies.drawing.picture import Graph, Picture, printable

_LONGEST_LINE = 120


def as_dot(picture: Picture) -> str:
    """Return the DOT source. Bodies and the legend are clusters."""
    lines = [
        "digraph {",
        f'  graph [fontname="Helvetica", labelloc=t, ranksep=0.3, label={_quoted(picture.title)}]',
        '  node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", color="#6b7480"]',
        '  edge [fontname="Helvetica", fontsize=9, color="#6b7480", arrowsize=0.7]',
    ]
    for index, graph in enumerate(picture.graphs):
        statements = _statements(graph, picture)
        lines += _cluster(str(index), graph.title, statements) if graph.title else statements
    legend = (
        f"  key{index} [label={_quoted(swatch.label)}, fillcolor={_quoted(swatch.color)}, height=0.25]"
        + (f"; key{index - 1} -> key{index} [style=invis]" if index else "")
        for index, swatch in enumerate(picture.legend)
    )
    return "\n".join([*lines, *_cluster("legend", picture.legend_title, legend), "}", ""])


def _statements(graph: Graph, picture: Picture) -> Iterator[str]:
    numbers = picture.numbers
    for node in graph.nodes:
        label, color = _quoted(node.title, *node.lines), _quoted(node.mark.swatch.color)
        yield f"  n{numbers[node]} [label={label}, fillcolor={color}]"
        for index, body in enumerate(node.bodies):
            yield from _cluster(f"{numbers[node]}_{index}", body.title, _statements(body, picture))
            for first in body.nodes[:1]:
                yield f"  n{numbers[node]} -> n{numbers[first]} [style=dotted, arrowhead=none]"
    for arrow in graph.arrows:
        label = f" [label={_quoted(' ' + arrow.label)}]" if arrow.label else ""
        yield f"  n{numbers[arrow.source]} -> n{numbers[arrow.target]}{label}"


def _cluster(name: str, title: str, statements: Iterator[str]) -> list[str]:
    head = [f"  subgraph cluster_{name} {{", f'    graph [label={_quoted(title)}, style=rounded, color="#aab2bd"]']
    return [*head, *(f"  {line}" for line in statements), "  }"]


def _quoted(*lines: str) -> str:
    """Quote the lines of a label, in which Graphviz reads both backslash escapes and HTML entities."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line, _LONGEST_LINE).translate(escapes) for line in lines) + '"'
