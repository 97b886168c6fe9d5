"""Writing a TFLite file."""

import warnings
from collections.abc import Sequence

from netwright.core import INetwork, Layer
from netwright.core.files import PathLike, replacing
from netwright.formats.converting import Refusal
from netwright.formats.tflite.attachments import append_attachments
from netwright.formats.tflite.writing.arranging import Images, arrange, channels_first_images, to_last
from netwright.formats.tflite.writing.describing import described
from netwright.formats.tflite.writing.encoding import write_model
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.registry import REWRITES, emit
from netwright.formats.tflite.writing.rounding import keeps_rounding
from netwright.formats.tflite.writing.tidying import tidy
from netwright.formats.writing.legalizer import Legalizer
from netwright.formats.writing.writer import Writer

__all__ = ["TfliteWriter"]


class TfliteWriter(Writer):
    """Saves a network for LiteRT. NCHW layers become NHWC, with transposes at the network's edges.

    `channels_last` drops those too: the inputs and outputs that are NCHW images become NHWC. Afterwards,
    `input_permutations` and `output_permutations` say by name how the file's were transposed from the network's.
    """

    _format = "TFLite"
    _rewrites = REWRITES

    def __init__(self, path: PathLike, *, channels_last: bool = False) -> None:
        super().__init__(path)
        self.channels_last = channels_last

    def start_strategy(self, network: INetwork) -> None:
        super().start_strategy(network)
        self._images = channels_first_images(self._network) if self.channels_last else Images()
        self.input_permutations = {each.name: to_last(each.output.info.rank) for each in self._images.inputs}
        self.output_permutations = {each.name: to_last(each.source().info.rank) for each in self._images.outputs}

    def _rehearse(self, layer: Layer) -> None:
        if layer.computes:
            emit(Graph(), layer)

    def _keeps_rounding(self, layer: Layer) -> bool:
        return keeps_rounding(layer)

    def _write(self, network: INetwork, added: Sequence[Layer]) -> None:
        legalizer = Legalizer(self._refusal, self._rewrites)
        legalizer.legalize(arrange(network, added, self._images, self._refusal))
        if legalizer.faults:
            raise Refusal(f"with the channels last, {legalizer.faults[0]}")
        graph = Graph(network.name).add_network(network)
        for subgraph in graph.subgraphs:
            tidy(subgraph)
        model = described(graph, network.metadata)
        with replacing(self.path) as temporary:
            with temporary.open("wb") as file:
                write_model(model, file)
            append_attachments(temporary, network.metadata)
        if lost := [key for key in network.metadata.get("tflite.signatures", ()) if key not in model.signatures]:
            cause = "a network is only a file's first subgraph; keep the original file for them"
            warnings.warn(f"{self.path}: the signatures {lost} are left out, since {cause}", stacklevel=6)
