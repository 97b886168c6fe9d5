"""Shows a network in Jupyter."""

from collections.abc import Collection
from html import escape
from itertools import islice

from netwright.core import INetwork
from netwright.core.graph.editor import any_order
from netwright.strategies.drawing.colors import coloring_for
from netwright.strategies.drawing.layout import can_lay_out
from netwright.strategies.drawing.page import as_page
from netwright.strategies.drawing.picture import Folding, Picture, boxes_in, graph_of

_MOST_BOXES = 1000
_MOST_BOXES_WITH_HIDDEN = 4000


def mime_bundle(network: INetwork, include: Collection[str] | None, exclude: Collection[str] | None) -> dict[str, str]:
    """Return the network's listing, and its page if that is wanted, can be drawn and is not too large."""
    bundle = {"text/plain": str(network)}
    if not can_lay_out() or (include and "text/html" not in include) or "text/html" in (exclude or ()):
        return bundle
    coloring = coloring_for(None)
    graph = graph_of("", any_order(network), coloring, Folding(can_open=True))
    shown, every = (boxes_in(graph.members, closed_too) for closed_too in (False, True))
    if not any(islice(shown, _MOST_BOXES, None)) and not any(islice(every, _MOST_BOXES_WITH_HIDDEN, None)):
        # The frame keeps the page's styles, keys and script away from the notebook.
        page = escape(as_page(Picture(network.name or "network", [graph], coloring.title, can_open=True)))
        bundle["text/html"] = (
            f'<div><iframe sandbox="allow-scripts" title="The network" srcdoc="{page}" '
            'style="width:100%;height:560px;border:1px solid #d5dae0;box-sizing:border-box"></iframe></div>'
        )
    return bundle
