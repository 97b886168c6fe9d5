"""Saves a network as ONNX: chooses the opset, and runs the steps from a network to a file."""

import functools
from collections.abc import Sequence

from netwright import layers as L
from netwright.core import INetwork, Layer, Proposal, Rounding, require, rule
from netwright.core.files import MemoryFile, ModelFile, PathLike
from netwright.core.graph.traversal import bodies_first
from netwright.core.rewriting.rewriter import Rewriter
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.rounding import only_picks
from netwright.formats.common.writer import TargetFormat, Writer
from netwright.formats.onnx.annotations import OPSETS, metadata_props
from netwright.formats.onnx.writing.emitters.control import opsets_for
from netwright.formats.onnx.writing.encoding import model_of, tensor_bytes
from netwright.formats.onnx.writing.files import save_model
from netwright.formats.onnx.writing.guards import add_guards
from netwright.formats.onnx.writing.networks import dry_run, whole_graph
from netwright.formats.onnx.writing.registry import DECOMPOSITIONS
from netwright.formats.onnx.writing.signatures import HIGHEST_OPSET, LOWEST_OPSET, NeedsOpset
from netwright.formats.onnx.writing.traversal import all_graphs, prune
from netwright.formats.onnx.writing.unsigned_weights import make_weights_unsigned
from netwright.strategies.editing.states import free_binding_name
from netwright.strategies.rules import fold_constants, to_layout

_USUAL_OPSET = 17


class OnnxWriter(Writer):
    """Saves a network as ONNX. `nw.save` uses it for the suffix `.onnx`.

    Args:
        path: The file to write. Past 2 GB, the tensors go to a second file beside it, whose name ends in ".data".
        opset: The version of ONNX's operators, from 7 up. By default, the one that the network was loaded with, or
            else 17; that is raised only to keep weights packed, or for a layer that cannot be expressed otherwise.
        signed_weights: Keep the int8 weights of integer products as int8, for runtimes that need it, such as TensorRT.
            By default they are stored as uint8, since ONNX Runtime's sums would saturate on some processors.
    """

    target = TargetFormat(
        "ONNX",
        DECOMPOSITIONS,
        quantizes_through_floats=True,
        has_quantized_layers=False,
        has_initial_state=True,
        has_optional_inputs=True,
    )

    def __init__(self, path: PathLike | MemoryFile, *, opset: int | None = None, signed_weights: bool = False) -> None:
        super().__init__(path)
        require(
            opset is None or (type(opset) is int and LOWEST_OPSET <= opset <= HIGHEST_OPSET),
            f"{path}: opset is {opset!r}, but must be an integer from {LOWEST_OPSET} to {HIGHEST_OPSET}, or None",
        )
        self.opset, self.signed_weights = opset, signed_weights

    def start_strategy(self, network: INetwork) -> None:
        super().start_strategy(network)
        self._wanted: set[int] = set()
        if self.opset:
            self._opset = self._highest = self.opset
            self._pinned_by = f"the option opset={self.opset} rules out; raise it or leave it out"
            return
        lowest, self._highest, self._pinned_by = LOWEST_OPSET, HIGHEST_OPSET, "this release of onnx lacks"
        for layer in bodies_first(network.layers):
            if isinstance(layer.descriptor, L.StandInDescriptor) and (valid := opsets_for(layer.descriptor)):
                lowest = max(lowest, valid[0])
                if valid[-1] < self._highest:
                    self._highest = valid[-1]
                    self._pinned_by = f"the {layer} rules out, since its operator changes after opset {valid[-1]}"
        loaded = network.metadata.get(OPSETS, {}).get("", _USUAL_OPSET)
        self._opset = max(lowest, min(loaded, self._highest))
        for layer in bodies_first(self.network.layers):
            if isinstance(layer.descriptor, L.DequantizePackedDescriptor):  # a higher opset beats decoding it
                self.refusal(layer)
                self._opset = max([self._opset, *(each for each in self._wanted if each <= self._highest)])

    def finish_strategy(self) -> ModelFile:
        self._raise_opset()
        layouts = (getattr(layer.descriptor, "layout", None) for layer in bodies_first(self.network.layers))
        if not self.decomposer.faults and L.DataLayout.NHWC in layouts:
            Rewriter(to_layout(L.DataLayout.NCHW)).run(bodies_first(self.network.layers))
            self._legalize_again()
            self._raise_opset()
        return super().finish_strategy()

    def _raise_opset(self) -> None:
        """Raise the opset step by step, until no refused layer is left that a higher one would help."""
        while self.decomposer.faults and (higher := [n for n in self._wanted if self._opset < n <= self._highest]):
            self._opset = min(higher)
            self._legalize_again()

    def _legalize_again(self) -> None:
        self.decomposer.faults.clear()
        self.decomposer.legalize(self.network.layers)

    def dry_run(self, layer: Layer) -> None:
        try:
            dry_run(layer, self._opset)
        except NeedsOpset as need:
            self._wanted.add(need.opset)
            raise Refusal(f"{need}, which {self._pinned_by}" if need.opset > self._highest else str(need)) from None

    def keeps_rounding(self, layer: Layer) -> bool:
        descriptor = layer.descriptor
        is_quantized = any(slot.info.quantization for slot in layer.outputs)
        if not is_quantized or not isinstance(descriptor, L.RequantizingDescriptor | L.RecurrentDescriptor):
            return True
        requantize = descriptor.requantize if isinstance(descriptor, L.RequantizingDescriptor) else None
        return bool(requantize and requantize.rounding is Rounding.HALF_EVEN) or only_picks(layer)

    def write(self, network: INetwork, added: Sequence[Layer]) -> None:
        foldable = set(added)

        @rule()
        def fold_expansions(layer: Layer) -> Proposal:
            is_foldable = layer in foldable and not isinstance(layer.descriptor, L.DequantizeDescriptor)
            return fold_constants.propose(layer) if is_foldable else "it is the user's, or keeps weights small"

        Rewriter([fold_expansions]).run(added)
        renamed = _rename_outputs(network)
        graph = whole_graph(network, self._opset)
        for each in list(all_graphs(graph)):
            add_guards(each)
            if not self.signed_weights:
                make_weights_unsigned(each)
        prune(graph)
        props = metadata_props(network, self.carried, renamed)
        build = functools.partial(model_of, network.metadata, props, graph, self.opset is None)
        unused = save_model(self.path, build, tensor_bytes(graph))
        for name, original in renamed.items():
            self.warn(f"the output {original!r} is written as {name!r}, since an input has its name")
        for file in unused:
            self.warn(f"it no longer uses {file!r}; delete that unless a copy of the old model needs it")


def _rename_outputs(network: INetwork) -> dict[str, str]:
    """Rename each output that is named like another input, which ONNX forbids. Map the new names to the old."""
    renamed, inputs = {}, network.inputs.names
    for layer in network.outputs:
        if layer.name in inputs and layer.source() is not network.inputs[layer.name].output:
            original, layer.name = layer.name, free_binding_name(network, layer.name)
            renamed[layer.name] = original
    return renamed
