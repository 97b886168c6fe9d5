"""Writes a picture as SVG. It has its own background, so that it can be read on light and dark pages."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

import attrs
from rich.cells import cell_len

from netwright.strategies.drawing.layout import Layout, Link, Point, arrows_to_omit, lay_out
from netwright.strategies.drawing.levels import Box, Port, levels_of, name_of
from netwright.strategies.drawing.picture import Graph, Node, Picture, Scope, lines_in, printable

_LONGEST_LINE = 48
_LONGEST_TYPE = 80
_MOST_UNDRAWN_LINES = 3
_LEAST_SCOPE_WIDTH = 130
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
_SCOPE_STYLE = """.nw .scope>text,.nw .port>text{text-anchor:middle}
.nw .scope>rect{stroke:#3d4651;stroke-width:2}
.nw .port>rect{fill:#fff;stroke:#8b949e;stroke-dasharray:3 2}
.nw .port>text{font-size:9px;fill:#4b5560}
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
    grows: bool = False
    """Whether a scope in it can be opened. folding.js then needs its size."""

    def at(self, x: float, y: float, attributes: str = "") -> str:
        size = f' data-size="{self.width:.1f} {self.height:.1f}"' if self.grows else ""
        return f'<g transform="translate({x:.1f} {y:.1f})"{size}{attributes}>{self.markup}</g>\n'


def as_svg(picture: Picture, with_legend: bool = True) -> str:
    """Lay out the picture's graphs side by side, and return the SVG document."""
    graphs = _row([_graph(graph, picture) for graph in picture.graphs])
    legend = _legend(picture, max(graphs.width, 200)) if with_legend else _Block("", 0, 0)
    inner = max(graphs.width, legend.width)
    width, height = math.ceil(inner + 2 * _MARGIN), math.ceil(legend.height + graphs.height + 2 * _MARGIN)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="nw" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}">\n<title>{escape(printable(picture.title))}</title>\n'
        f"<style>{_STYLE}{_SCOPE_STYLE if picture.scopes else ''}</style>\n<defs>{_HEAD}</defs>\n"
        f'<g class="scene"><rect width="{width}" height="{height}" rx="8" fill="#fff"/>\n'
        f"{legend.at(_MARGIN, _MARGIN)}{graphs.at((width - graphs.width) / 2, _MARGIN + legend.height)}</g></svg>\n"
    )


def _text(text: str, x: float, y: float, kind: str = "") -> str:
    style = f' class="{kind}"' if kind else ""
    return f'<text{style} x="{x:.1f}" y="{y:.1f}">{escape(printable(text, _LONGEST_LINE))}</text>'


def _width(text: str, character: float) -> float:
    return cell_len(printable(text, _LONGEST_LINE)) * character


def _row(blocks: Iterable[_Block]) -> _Block:
    markup, x, height, grows = [], 0.0, 0.0, False
    for block in blocks:
        markup.append(block.at(x, 0))
        x, height, grows = x + block.width + _PADDING, max(height, block.height), grows or block.grows
    return _Block("".join(markup), max(x - _PADDING, 0), height, grows)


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
    block = _Levels(graph, picture).draw(None)
    return _framed(graph.title, block) if graph.title else block


class _Levels:
    """Lays out one graph, and the inside of each of its scopes."""

    def __init__(self, graph: Graph, picture: Picture) -> None:
        self._levels, self._picture, self._all_boxes = levels_of(graph), picture, len(graph.nodes)
        self._layouts: dict[object, Layout] = {}  # blocks repeat

    def draw(self, scope: Scope | None) -> _Block:
        """Lay out one level. An arrow that is omitted becomes a line of text in its target's box."""
        level = self._levels[scope]
        position = {box: index for index, box in enumerate(level.boxes)}
        scopes = {index for box, index in position.items() if isinstance(box, Scope)}
        left_out = arrows_to_omit([(position[arrow.source], position[arrow.target]) for arrow in level.arrows], scopes)
        arrows = [arrow for index, arrow in enumerate(level.arrows) if index not in left_out]
        undrawn = defaultdict(list)
        for arrow in (level.arrows[index] for index in sorted(left_out)):
            slot = f"{arrow.slot} " if isinstance(arrow.target, Node) else ""
            undrawn[arrow.target].append(f"{slot}← {name_of(arrow.source)}")
        boxes = [self._box(box, scope, undrawn[box]) for box in level.boxes]
        labels = [_label(arrow.label) for arrow in arrows]
        links = tuple(
            Link(position[arrow.source], position[arrow.target], (label.width, label.height) if arrow.label else None)
            for arrow, label in zip(arrows, labels, strict=True)
        )
        sizes = tuple((box.width, box.height) for box in boxes)
        if (key := (sizes, links)) not in self._layouts:
            self._layouts[key] = lay_out(sizes, links, self._all_boxes, around_labels=bool(self._picture.scopes))
        layout, grows = self._layouts[key], any(box.grows for box in boxes)
        markup = [
            *(
                _arrow(route, f' data-ends="{link.source} {link.target}"' if grows else "")
                for route, link in zip(layout.routes, links, strict=True)
            ),
            *(
                label.at(x - label.width / 2, y - label.height / 2, f' data-arrow="{index}"' if grows else "")
                for index, (label, (x, y)) in enumerate(zip(labels, layout.label_centers, strict=True))
                if arrows[index].label
            ),
            *(box.at(*corner) for box, corner in zip(boxes, layout.corners, strict=True)),
        ]
        return _Block("".join(markup), *layout.size, grows)

    def _box(self, box: Box, around: Scope | None, undrawn: list[str]) -> _Block:
        if isinstance(box, Port):
            return _port(f"{'from' if box.is_input else 'to'} {box.name}")
        picture = self._picture
        if (more := len(undrawn) - _MOST_UNDRAWN_LINES) > 0:
            undrawn = [*undrawn[:_MOST_UNDRAWN_LINES], f"and {more} more inputs"]
        if isinstance(box, Node):
            bodies = _row(_graph(body, picture) for body in box.bodies) if box.bodies else None
            lines = [*lines_in(box, around), *undrawn]
            return _box(f'class="node" data-node="{picture.numbers[box]}"', box.layer.path, box, lines, bodies)
        inside = _framed("", self.draw(box)) if box.is_open or picture.can_open else None
        if not (inside and picture.can_open):
            return _box('class="scope"', box.path, box, [*box.lines, *undrawn], inside)
        # A page has every scope closed, and folding.js makes room for those that are open.
        attributes = f'class="scope" role="button" tabindex="0" aria-expanded="{str(box.is_open).lower()}"'
        closed = _box(attributes, box.path, box, [*box.lines, *undrawn], None)
        hidden = inside.at(_PADDING, closed.height, ' class="inside" display="none"')
        return _Block(closed.markup + hidden, closed.width, closed.height, grows=True)


def _label(type_text: str) -> _Block:
    """Draw a tensor's type, for an arrow. Long names of sizes are cut, so that every dimension shows."""
    data_type, bracket, shape = type_text.partition("[")
    text = printable(data_type + bracket + re.sub(r"\b([^\W\d]\w{7})\w{3,}", r"\1…", shape), _LONGEST_TYPE)
    width = cell_len(text) * _LABEL + 4
    background = f'<rect width="{width:.1f}" height="11" fill="#fff"/>'
    return _Block(f'{background}<text class="type" x="{width / 2:.1f}" y="8.5">{escape(text)}</text>', width, 11)


def _arrow(route: Sequence[Point], attributes: str) -> str:
    return f'<path class="arrow"{attributes} d="M{"L".join(f"{x:.1f} {y:.1f}" for x, y in route)}"/>\n'


def _framed(title: str, inside: _Block) -> _Block:
    top = 28 if title else _PADDING
    width, height = max(inside.width, _width(title, _TITLE)) + 2 * _PADDING, inside.height + top + _PADDING
    frame = f'<rect class="frame" width="{width:.1f}" height="{height:.1f}" rx="6"/>'
    heading = _text(title, _PADDING, 18, "title") if title else ""
    return _Block(frame + heading + inside.at((width - inside.width) / 2, top), width, height, inside.grows)


def _port(text: str) -> _Block:
    width = _width(text, _LABEL) + 2 * _PADDING
    outline = f'<title>{escape(printable(text))}</title><rect width="{width:.1f}" height="17" rx="8"/>'
    return _Block(f'<g class="port">{outline}{_text(text, width / 2, 11.5)}</g>', width, 17)


def _box(attributes: str, tooltip: str, box: Node | Scope, lines: Sequence[str], inside: _Block | None) -> _Block:
    """Draw the box of a layer or a scope, with its bodies or its members below the text."""
    least = _LEAST_SCOPE_WIDTH if isinstance(box, Scope) else 0
    texts = _width(box.title, _TITLE), *(_width(line, _TEXT) for line in lines)
    width = max(inside.width if inside else least, *texts) + 2 * _PADDING
    top = 24 + _LINE * len(lines)
    height = top + (inside.height + _PADDING if inside else 0)
    markup = [
        f"<g {attributes}><title>{escape(printable(tooltip))}</title>",
        f'<rect width="{width:.1f}" height="{height:.1f}" rx="5" fill="{box.mark.swatch.color}"/>',
        _text(box.title, width / 2, 16, "title"),
        *(_text(line, width / 2, 16 + _LINE * row) for row, line in enumerate(lines, 1)),
        "</g>",
        inside.at((width - inside.width) / 2, top) if inside else "",
    ]
    return _Block("".join(markup), width, height, bool(inside and inside.grows))
