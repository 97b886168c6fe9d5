"""Places boxes, arrows and labels. This is the only module that knows graphlay."""

from collections import Counter
from collections.abc import Container, Sequence
from importlib.util import find_spec

import attrs

Point = tuple[float, float]

# The layout has a waypoint for each row that an arrow passes, so long arrows can make its work quadratic.
_MOST_WAYPOINTS = 12_000
_MOST_ARROWS_ON_A_SIDE = 64  # twice as many take over ten times as long to route
_MOST_LONG_ARROWS_TO_SCOPES = 4  # a mask that goes to each of 30 blocks would hide them
_MOST_FOR_FULL_EFFORT = 600
_OPTIONS = {
    "direction": "topbottom",
    "spacing": {"layer_gap": 46, "node_gap": 26, "dummy_gap": 16, "stub": 10, "edge_label_margin": 24},
    "routing": {"port_sides": "facing_only"},
    "labels": {"clearance": 7},  # the length of an arrowhead
    "tuning": {"labels": {"side_steps": [1.0] * 4}},  # a label that is further from its arrow seems to belong to none
}


@attrs.frozen
class Link:
    """An arrow to route, between the boxes at two positions in the list."""

    source: int
    target: int
    label_size: Point | None


@attrs.frozen
class Layout:
    """Where each box, arrow and label goes, in pixels from the top left corner."""

    size: Point
    corners: list[Point]
    routes: list[list[Point]]
    label_centers: list[Point]


def can_lay_out() -> bool:
    """Tell whether graphlay is installed. It is an extra, since some platforms have no wheel of it."""
    return find_spec("graphlay") is not None


def arrows_to_omit(ends: Sequence[tuple[int, int]], scopes: Container[int]) -> set[int]:
    """Choose the arrows that would take too long to route or follow, and return their positions. The shortest stay.

    `ends` has each arrow's source and target, in the order of the targets. Some of those are `scopes`.
    """
    rows: dict[int, int] = {}
    for source, target in ends:
        rows[target] = max(rows.get(target, 0), rows.get(source, 0) + 1)
    waypoints = [abs(rows[target] - rows.get(source, 0) - 1) for source, target in ends]
    room, left_out = _MOST_WAYPOINTS + len(ends), set()
    to_scopes = {position for position, (_, target) in enumerate(ends) if waypoints[position] and target in scopes}
    spread = Counter(ends[position][0] for position in to_scopes)
    leaving: Counter[int] = Counter()
    arriving: Counter[int] = Counter()
    for position in sorted(range(len(ends)), key=waypoints.__getitem__):
        source, target = ends[position]
        is_clutter = position in to_scopes and spread[source] > _MOST_LONG_ARROWS_TO_SCOPES and leaving[source]
        if is_clutter or waypoints[position] > room or _MOST_ARROWS_ON_A_SIDE in (leaving[source], arriving[target]):
            left_out.add(position)
        else:
            room -= waypoints[position]
            leaving[source] += 1
            arriving[target] += 1
    return left_out


def lay_out(sizes: Sequence[Point], links: Sequence[Link], all_boxes: int, around_labels: bool) -> Layout:
    """Place boxes of these widths and heights from top to bottom, and route the links between them.

    They are some of `all_boxes`, which sets the effort. Labels may jut out, unless the size is `around_labels`.
    """
    import graphlay

    if not sizes:
        return Layout((0, 0), [], [], [])
    graph = graphlay.Graph()
    for width, height in sizes:
        graph.node(width=width, height=height)
    for link in links:
        size = link.label_size and {"width": link.label_size[0], "height": link.label_size[1]}
        graph.edge(link.source, link.target, label_size=size)
    effort = "balanced" if all_boxes <= _MOST_FOR_FULL_EFFORT else "fast"
    result = graphlay.layout(graph, options=_OPTIONS | {"effort": effort})
    origin, end = dict(result.bounds["min"]), dict(result.bounds["max"])
    for link, edge in zip(links, result.edges, strict=True):
        if around_labels and link.label_size and (anchor := edge["label_anchor"]):
            origin["x"] = min(origin["x"], anchor["x"] - link.label_size[0] / 2)
            end["x"] = max(end["x"], anchor["x"] + link.label_size[0] / 2)

    def point(at: dict[str, float]) -> Point:
        return at["x"] - origin["x"], at["y"] - origin["y"]

    centers = [point(node["center"]) for node in result.nodes]
    return Layout(
        point(end),
        [(x - width / 2, y - height / 2) for (x, y), (width, height) in zip(centers, sizes, strict=True)],
        [[point(each) for each in edge["points"]] for edge in result.edges],
        [point(edge["label_anchor"] or edge["points"][0]) for edge in result.edges],
    )
