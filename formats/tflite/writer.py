"""Writing a TFLite file."""

from collections.abc import Sequence

from netwright.core import INetwork, Layer
from netwright.core.files import PathLike, replacing
from netwright.formats.tflite.writing.encoding import Model, write_model
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.registry import REWRITES, emit
from netwright.formats.writing.writer import Writer

__all__ = ["TfliteWriter"]


class TfliteWriter(Writer):
    """Saves a network for LiteRT."""

    _format = "TFLite"
    _rewrites = REWRITES

    def __init__(self, path: PathLike, *, channels_last: bool = False) -> None:
        super().__init__(path)
        self.channels_last = channels_last

    def _rehearse(self, layer: Layer) -> None:
        if layer.computes:
            emit(Graph(), layer)

    def _keeps_rounding(self, layer: Layer) -> bool:
        return True

    def _write(self, network: INetwork, added: Sequence[Layer]) -> None:
        graph = Graph(network.name).add_network(network)
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            write_model(Model(graph.subgraphs, "", {}, {}), file)
