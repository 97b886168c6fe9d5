"""Saves a network as a TFLite file."""

from collections.abc import Sequence

import attrs

from netwright.core import INetwork, Layer, UnsupportedError
from netwright.core.errors import not_found
from netwright.core.files import MemoryFile, PathLike, replacing
from netwright.core.graph.traversal import bodies_first
from netwright.core.rewriting.rewriter import Rewriter
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.writer import TargetFormat, Writer
from netwright.formats.tflite.attachments import append_attachments
from netwright.formats.tflite.writing.encoding import write_model
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.layout import image_permutations, transpose_edges
from netwright.formats.tflite.writing.metadata import model_of
from netwright.formats.tflite.writing.micro.kernels import check_operators
from netwright.formats.tflite.writing.micro.signed import SIGNED_FORMS
from netwright.formats.tflite.writing.network_passes import keep_scales, simplify
from netwright.formats.tflite.writing.operator_passes import drop_unused, fuse_activations
from netwright.formats.tflite.writing.packed import pack_tensors, packings_of, restore_integers
from netwright.formats.tflite.writing.registry import DECOMPOSITIONS, emit
from netwright.formats.tflite.writing.rounding import keeps_rounding
from netwright.formats.tflite.writing.signatures import agree_on_variables, link_subgraphs
from netwright.layers.sizes import are_fixed
from netwright.strategies.editing.dimensions import fix_input_shape
from netwright.strategies.rules import DEFAULT_RULES

_TARGETS = ("tflite", "tflite-micro")


class TfliteWriter(Writer):
    """Saves a network and its `other_signatures` for LiteRT. NCHW layers become NHWC.

    Afterwards, `input_permutations` and `output_permutations` tell by name how the file's inputs and outputs were
    transposed from the network's.

    Args:
        path: The file to write.
        channels_last: Whether the inputs and outputs that are NCHW images become NHWC too. Otherwise they keep
            their shapes, and the file transposes them.
        target: "tflite-micro" optimizes the network, and writes only the operators and types of TFLite Micro. By
            default, or with "tflite", the file is for LiteRT.
    """

    target = TargetFormat("TFLite", DECOMPOSITIONS, has_signatures=True, has_state=True, has_undeclared_inputs=True)

    def __init__(self, path: PathLike | MemoryFile, *, channels_last: bool = False, target: str | None = None) -> None:
        super().__init__(path)
        if target is not None and target not in _TARGETS:
            raise not_found("target of .tflite files named", target, _TARGETS)
        self.channels_last, self._is_micro = channels_last, target == "tflite-micro"
        if self._is_micro:
            self.target = TargetFormat("TFLite Micro", DECOMPOSITIONS, has_state=True, first_choices=SIGNED_FORMS)

    def start_strategy(self, network: INetwork) -> None:
        super().start_strategy(network)
        networks = [self.network, *self.network.other_signatures.values()]
        restore_integers([layer for each in networks for layer in bodies_first(each.layers)])
        self._packings = packings_of(layer for each in networks for layer in bodies_first(each.layers))
        self.input_permutations = image_permutations(self.network.inputs) if self.channels_last else {}
        self.output_permutations = image_permutations(self.network.outputs) if self.channels_last else {}

    def fit(self, layer: Layer, *, is_needed: bool = True) -> None:
        if not self._is_micro:  # or else it waits for the optimized network
            super().fit(layer, is_needed=is_needed)

    def fit_rest(self) -> None:
        if not self._is_micro:
            super().fit_rest()
            return
        self._fix_batches()
        self.require_fixed_sizes(self.network)
        Rewriter([*DEFAULT_RULES, keep_scales]).run(bodies_first(self.network.layers))
        faults = self.decomposer.faults
        for layer in list(self.network.layers):
            if layer in self.network:
                self._lacking, known = "", len(faults)
                super().fit(layer)
                if self._lacking and faults[known:] and self.target.name not in faults[-1].cause:
                    faults[-1] = attrs.evolve(faults[-1], cause=f"it is written in parts, and {self._lacking}")

    def _fix_batches(self) -> None:
        """Make 1 the first size of each input in which only that varies, as TFLite Micro reads such a file."""
        for name in self.network.required_inputs:
            info = self.network.input_infos[name]
            if info.rank > 1 and not info.is_static and are_fixed(info.shape[1:]):
                fix_input_shape(self.network, name, (1, *info.shape[1:]))

    def dry_run(self, layer: Layer) -> None:
        if layer.computes:
            emit(graph := Graph(is_micro=self._is_micro), layer)
            if self._is_micro:
                try:
                    check_operators(graph)
                except Refusal as refusal:
                    self._lacking = str(refusal)  # it tells more than why LiteRT decomposes the layer
                    raise

    def keeps_rounding(self, layer: Layer) -> bool:
        return keeps_rounding(layer, self._is_micro)

    def write(self, network: INetwork, added: Sequence[Layer]) -> None:
        agree_on_variables([network, *network.other_signatures.values()])
        entries = [self._graph(network, added)]
        entries += [self._other_graph(name, other) for name, other in network.other_signatures.items()]
        subgraphs = link_subgraphs(entries)
        for subgraph in subgraphs:
            drop_unused(subgraph)
            fuse_activations(subgraph)
            if not self._is_micro:
                pack_tensors(subgraph, self._packings)
        if self._is_micro:
            check_operators(entries[0])
        model = model_of(subgraphs, network)
        with replacing(self.path) as temporary:
            with temporary.open("wb") as file:
                write_model(model, file)
            append_attachments(temporary, network.metadata)

    def _graph(self, network: INetwork, added: Sequence[Layer]) -> Graph:
        """Simplify a decomposed network, decompose what that adds, and emit its operators."""
        legal, decomposer = set(bodies_first(network.layers)), self.new_decomposer()
        transpose_edges(network, self.input_permutations, self.output_permutations)
        simplify(network, [*added, *(layer for layer in network.layers if layer not in legal)], self.refusal)
        decomposer.legalize([layer for layer in bodies_first(network.layers) if layer not in legal])
        if decomposer.faults:
            raise Refusal(f"with the channels last, {decomposer.faults[0]}")
        graph = Graph(network.name, is_micro=self._is_micro).add_network(network)
        if untyped := [tensor.name for tensor in graph.inputs if not (tensor.info.is_declared or tensor.type)]:
            raise Refusal(f"the input {untyped[0]!r} has no declared type; give it one, or remove it")
        return graph

    def _other_graph(self, name: str, other: INetwork) -> Graph:
        """Make the graph of one of the `other_signatures`, with a writer of its own."""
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
