"""Writes a picture of a network to a file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from netwright.core import Array, BaseDescriptor, INetwork, IStrategy, Layer, UnsupportedError, require
from netwright.core.extras import how_to_install
from netwright.core.files import PathLike, replacing
from netwright.core.graph.editor import any_order
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.core.origin import warn
from netwright.strategies.drawing.colors import ColorSource, by_change, coloring_for, is_measured
from netwright.strategies.drawing.dot import as_dot
from netwright.strategies.drawing.layout import can_lay_out
from netwright.strategies.drawing.picture import Folding, Picture, graph_of
from netwright.strategies.profiling.scopes import check_depth
from netwright.strategies.report import Report

_PAGES = ".html", ".htm"


class Visualizer(IStrategy):
    """The strategy behind `nw.draw`. It draws a network, valid or not, and returns the path.

    A subclass can leave a layer out, with its bodies, by not calling `execute_strategy` for it.

    Args:
        path: A `.html` page to explore, an `.svg`, or Graphviz's `.dot`. If writing fails, an old file stays whole.
        color_by: A compiled model, a profile, a comparison, a report or a dict of numbers by layer for the colours to
            show. By default they show the families of layers.
        before: An earlier network to draw beside this one. Without `color_by`, colours then show what changed.
        depth: How many levels of scopes to show, the last as closed boxes; 0 ignores scopes. By default SVG and DOT
            have all open, and the page chooses a first view.
    """

    visits_cycles = True
    needs_producers_first = True

    def __init__(
        self,
        path: PathLike,
        *,
        color_by: ColorSource | None = None,
        before: INetwork | None = None,
        depth: int | None = None,
    ) -> None:
        check_depth(depth)
        require(before is None or isinstance(before, INetwork), f"`before` is an INetwork, not {before!r:.80}")
        self.path = Path(path)
        """The file that is written."""
        self._format = format_for(self.path)
        self._folding = Folding(depth, can_open=self.path.suffix.lower() in _PAGES)
        self._color_by, self._coloring, self._before = color_by, coloring_for(color_by), before

    def start_strategy(self, network: INetwork) -> None:
        self._network = network
        self._layers: list[Layer] = []

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        refuse_changed_arguments(layer, descriptor, constants, name, binding_id)
        if layer.network is self._network:  # a body is drawn with the layer that holds it
            self._layers.append(layer)

    def finish_strategy(self) -> Path:
        picture = self._picture()
        self._check_fits(picture)
        with replacing(self.path) as temporary:
            temporary.write_text(self._format(picture), encoding="utf-8", newline="\n")
        return self.path

    def _picture(self) -> Picture:
        network, before, coloring = self._network, self._before, self._coloring
        sides: dict[str, Sequence[Layer]] = {"": self._layers}
        if before is not None:
            coloring = by_change(before, network) if self._color_by is None else coloring
            sides = {"Before": any_order(before), "After": self._layers}
        graphs = [graph_of(title, layers, coloring, self._folding) for title, layers in sides.items()]
        return Picture(network.name or self.path.stem, graphs, coloring.title, self._folding.can_open)

    def _check_fits(self, picture: Picture) -> None:
        """Warn if `color_by` covers no layer, as when it is for another network. A Report may rightly cover none."""
        if self._color_by is None or isinstance(self._color_by, Report):
            return
        marks = [node.mark for node in picture.numbers if node.layer.computes]
        if marks and not any(map(is_measured, marks)):
            warn(
                f"the {type(self._color_by).__name__} names none of the layers in {self.path}; "
                "was it made from another network?"
            )


def format_for(path: Path) -> Callable[[Picture], str]:
    """Choose the function that writes the format of `path`. Raise if there is none, or it lacks graphlay."""
    suffix = path.suffix.lower()
    if suffix in (".dot", ".gv"):
        return as_dot
    if suffix not in (".svg", *_PAGES):
        raise UnsupportedError(
            f"{path}: a picture's name ends with .html, .svg or .dot; Graphviz turns a .dot file into PNG or PDF"
        )
    if not can_lay_out():
        raise UnsupportedError(
            f"{path}: drawing {suffix} needs graphlay; {how_to_install('drawing')}, or draw to a .dot file"
        )
    # These load rich, which only drawing needs.
    from netwright.strategies.drawing import page, svg

    return svg.as_svg if suffix == ".svg" else page.as_page
