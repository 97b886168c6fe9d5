"""Writes a picture as SVG. It has its own background, so that it can be read on light and dark pages."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

import attrs
from rich.cells import cell_len

from netwright.strategies.drawing.layout import Link, Point, arrows_to_omit, lay_out
from netwright.strategies.drawing.picture import Graph, Node, Picture, printable

_LONGEST_LINE = 48
_LONGEST_TYPE = 80
_MOST_UNDRAWN_LINES = 3
_MARGIN, _PADDING, _LINE = 16, 10, 13
# The width of a character, in pixels: exact for the monospaced text, and generous for the titles.
_TEXT, _TITLE, _LABEL = 6.1, 8.4, 5.5
_STYLE = """
.nw text{fill:#1c2128;font:10px ui-monospace,Menlo,Consolas,"DejaVu Sans Mono",monospace;white-space:pre}
.nw .title{font:600 12px system-ui,Helvetica,Arial,sans-serif}
.nw .node>text,.nw .type{text-anchor:middle}
.nw .node>rect,.nw .key{stroke:#6b7480}
.nw .frame{fill:#fff;stroke:#c4cad2}
.nw .arrow{fill:none;stroke:#6b7480;marker-end:url(#nw-head)}
.nw .type{font-size:9px;fill:#4b5560}
"""
_HEAD = (
    '<marker id="nw-head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto">'
    '<path d="M0 .5L8 4L0 7.5z" fill="#6b7480"/></marker>'
)


@attrs.frozen
class _Block:
    """Markup whose top left corner is at the origin."""

    markup: str
    width: float
    height: float

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:.1f} {y:.1f})">{self.markup}</g>\n'


def as_svg(picture: Picture, with_legend: bool = True) -> str:
    """Lay out the picture's graphs side by side, and return the SVG document."""
    graphs = _row([_graph(graph, picture) for graph in picture.graphs])
    legend = _legend(picture, max(graphs.width, 200)) if with_legend else _Block("", 0, 0)
    inner = max(graphs.width, legend.width)
    width, height = math.ceil(inner + 2 * _MARGIN), math.ceil(legend.height + graphs.height + 2 * _MARGIN)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="nw" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}">\n<title>{escape(printable(picture.title))}</title>\n'
        f"<style>{_STYLE}</style>\n<defs>{_HEAD}</defs>\n"
        f'<g class="scene"><rect width="{width}" height="{height}" rx="8" fill="#fff"/>\n'
        f"{legend.at(_MARGIN, _MARGIN)}{graphs.at((width - graphs.width) / 2, _MARGIN + legend.height)}</g></svg>\n"
    )


def _text(text: str, x: float, y: float, kind: str = "") -> str:
    style = f' class="{kind}"' if kind else ""
    return f'<text{style} x="{x:.1f}" y="{y:.1f}">{escape(printable(text, _LONGEST_LINE))}</text>'


def _width(text: str, character: float) -> float:
    return cell_len(printable(text, _LONGEST_LINE)) * character


def _row(blocks: Iterable[_Block]) -> _Block:
    markup, x, height = [], 0.0, 0.0
    for block in blocks:
        markup.append(block.at(x, 0))
        x, height = x + block.width + _PADDING, max(height, block.height)
    return _Block("".join(markup), max(x - _PADDING, 0), height)


def _legend(picture: Picture, room: float) -> _Block:
    markup = [_text(picture.legend_title, 0, 10, "title")]
    x, y, width = 0.0, 18.0, _width(picture.legend_title, _TITLE)
    for swatch in picture.legend:
        needed = 15 + _width(swatch.label, _TEXT)
        if x and x + needed > room:
            x, y = 0, y + 16
        markup.append(f'<rect class="key" x="{x:.1f}" y="{y}" width="10" height="10" rx="2" fill="{swatch.color}"/>')
        markup.append(_text(swatch.label, x + 15, y + 9))
        x, width = x + needed + 12, max(width, x + needed)
    return _Block("".join(markup), width, y + 10 + _MARGIN)


def _graph(graph: Graph, picture: Picture) -> _Block:
    """Lay out one graph. An arrow that is omitted becomes a line of text in its target's box."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    left_out = arrows_to_omit([(position[arrow.source], position[arrow.target]) for arrow in graph.arrows])
    arrows = [arrow for index, arrow in enumerate(graph.arrows) if index not in left_out]
    undrawn = defaultdict(list)
    for arrow in (graph.arrows[index] for index in sorted(left_out)):
        undrawn[arrow.target].append(f"{arrow.slot} ← {arrow.source.layer.name}")
    boxes = [_node(node, undrawn[node], picture) for node in graph.nodes]
    labels = [_label(arrow.label) for arrow in arrows]
    links = [
        Link(position[arrow.source], position[arrow.target], (label.width, label.height) if arrow.label else None)
        for arrow, label in zip(arrows, labels, strict=True)
    ]
    layout = lay_out([(box.width, box.height) for box in boxes], links)
    markup = [
        *map(_arrow, layout.routes),
        *(
            label.at(x - label.width / 2, y - label.height / 2)
            for arrow, label, (x, y) in zip(arrows, labels, layout.label_centers, strict=True)
            if arrow.label
        ),
        *(box.at(*corner) for box, corner in zip(boxes, layout.corners, strict=True)),
    ]
    block = _Block("".join(markup), *layout.size)
    return _framed(graph.title, block) if graph.title else block


def _label(type_text: str) -> _Block:
    """Draw a tensor's type, for an arrow. Long names of sizes are cut, so that every dimension shows."""
    data_type, bracket, shape = type_text.partition("[")
    text = printable(data_type + bracket + re.sub(r"\b([^\W\d]\w{7})\w{3,}", r"\1…", shape), _LONGEST_TYPE)
    width = cell_len(text) * _LABEL + 4
    background = f'<rect width="{width:.1f}" height="11" fill="#fff"/>'
    return _Block(f'{background}<text class="type" x="{width / 2:.1f}" y="8.5">{escape(text)}</text>', width, 11)


def _arrow(route: Sequence[Point]) -> str:
    return f'<path class="arrow" d="M{"L".join(f"{x:.1f} {y:.1f}" for x, y in route)}"/>\n'


def _framed(title: str, inside: _Block) -> _Block:
    width, height = max(inside.width, _width(title, _TITLE)) + 2 * _PADDING, inside.height + 28 + _PADDING
    frame = f'<rect class="frame" width="{width:.1f}" height="{height:.1f}" rx="6"/>'
    heading = _text(title, _PADDING, 18, "title")
    return _Block(frame + heading + inside.at((width - inside.width) / 2, 28), width, height)


def _node(node: Node, undrawn: list[str], picture: Picture) -> _Block:
    if (more := len(undrawn) - _MOST_UNDRAWN_LINES) > 0:
        undrawn = [*undrawn[:_MOST_UNDRAWN_LINES], f"and {more} more inputs"]
    lines = [*node.lines, *undrawn]
    bodies = _row(_graph(body, picture) for body in node.bodies)
    width = max(bodies.width, _width(node.title, _TITLE), *(_width(line, _TEXT) for line in lines)) + 2 * _PADDING
    top = 24 + _LINE * len(lines)
    height = top + (bodies.height + _PADDING if node.bodies else 0)
    markup = [
        f'<g class="node" data-node="{picture.numbers[node]}"><title>{escape(printable(node.layer.path))}</title>',
        f'<rect width="{width:.1f}" height="{height:.1f}" rx="5" fill="{node.mark.swatch.color}"/>',
        _text(node.title, width / 2, 16, "title"),
        *(_text(line, width / 2, 16 + _LINE * row) for row, line in enumerate(lines, 1)),
        "</g>",
        bodies.at((width - bodies.width) / 2, top) if node.bodies else "",
    ]
    return _Block("".join(markup), width, height)
