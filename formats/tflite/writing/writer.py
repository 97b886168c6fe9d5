"""Writing a TFLite file."""

from collections.abc import Sequence

import attrs

from netwright.core import INetwork, Layer, UnsupportedError
from netwright.core.files import PathLike, replacing
from netwright.core.graph.traversal import bodies_first
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.writer import TargetFormat, Writer
from netwright.formats.tflite.attachments import append_attachments
from netwright.formats.tflite.writing.arranging import Images, arrange, channels_first_images, to_last
from netwright.formats.tflite.writing.describing import described
from netwright.formats.tflite.writing.encoding import write_model
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.linking import agree_on_variables, linked
from netwright.formats.tflite.writing.narrowing import narrow, packings_of, requantize, restore_lookups
from netwright.formats.tflite.writing.registry import REWRITES, emit
from netwright.formats.tflite.writing.rounding import keeps_rounding
from netwright.formats.tflite.writing.tidying import tidy

__all__ = ["TfliteWriter"]


class TfliteWriter(Writer):
    """Saves a network for LiteRT. NCHW layers become NHWC, with transposes at the network's edges.

    `channels_last` drops those too: the inputs and outputs that are NCHW images become NHWC. Afterwards,
    `input_permutations` and `output_permutations` say by name how the file's were transposed from the network's.
    The network's `other_signatures` are written in the same way.
    """

    target = TargetFormat("TFLite", REWRITES, has_signatures=True, has_state=True, has_undeclared_inputs=True)

    def __init__(self, path: PathLike, *, channels_last: bool = False) -> None:
        super().__init__(path)
        self.channels_last = channels_last

    def start_strategy(self, network: INetwork) -> None:
        super().start_strategy(network)
        networks = [self.network, *self.network.other_signatures.values()]
        requantize([layer for each in networks for layer in bodies_first(each.layers)])
        self._packings = packings_of(layer for each in networks for layer in bodies_first(each.layers))
        self._images = channels_first_images(self.network) if self.channels_last else Images()
        self.input_permutations = {each.name: to_last(each.output.info.rank) for each in self._images.inputs}
        self.output_permutations = {each.name: to_last(each.source().info.rank) for each in self._images.outputs}

    def dry_run(self, layer: Layer) -> None:
        if layer.computes:
            emit(Graph(), layer)

    def keeps_rounding(self, layer: Layer) -> bool:
        return keeps_rounding(layer)

    def write(self, network: INetwork, added: Sequence[Layer]) -> None:
        agree_on_variables([network, *network.other_signatures.values()])
        entries = [self._graph(network, added)]
        entries += [self._other_graph(name, other) for name, other in network.other_signatures.items()]
        subgraphs = linked(entries)
        for subgraph in subgraphs:
            restore_lookups(subgraph, self._packings)
            tidy(subgraph)
            narrow(subgraph, self._packings)
        model = described(subgraphs, network)
        with replacing(self.path) as temporary:
            with temporary.open("wb") as file:
                write_model(model, file)
            append_attachments(temporary, network.metadata)

    def _graph(self, network: INetwork, added: Sequence[Layer]) -> Graph:
        decomposer = self.new_decomposer()
        decomposer.legalize(arrange(network, added, self._images, self.refusal))
        if decomposer.faults:
            raise Refusal(f"with the channels last, {decomposer.faults[0]}")
        graph = Graph(network.name).add_network(network)
        if untyped := [tensor.name for tensor in graph.inputs if not (tensor.info.is_declared or tensor.type)]:
            raise Refusal(f"the input {untyped[0]!r} has no declared type; give it one, or remove it")
        return graph

    def _other_graph(self, name: str, other: INetwork) -> Graph:
        writer, count = _SignatureWriter(self.path, channels_last=self.channels_last), len(other.outputs)
        if not count:  # it may only assign variables, but a writer wants an output
            other.add_output("nothing", False)
        try:
            other.execute_strategy(writer)
        except UnsupportedError as error:
            cause = str(error).removeprefix(f"{self.path}: ")
            raise UnsupportedError(f"{self.path}: in `other_signatures[{name!r}]`, {cause}") from None
        del writer.graph.outputs[count:]
        return writer.graph


class _SignatureWriter(TfliteWriter):
    """Makes the `graph` of a further signature, and no file."""

    target = attrs.evolve(TfliteWriter.target, has_signatures=False)

    def write(self, network: INetwork, added: Sequence[Layer]) -> None:
        self.graph = self._graph(network, added)
