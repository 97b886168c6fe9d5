"""Writing an ONNX file."""

from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto, helper

from netwright.core import INetwork, Layer
from netwright.core.files import PathLike, replacing
from netwright.formats.onnx.writing.files import store_inside
from netwright.formats.onnx.writing.networks import rehearse, whole_graph
from netwright.formats.onnx.writing.protos import Encoder, prune
from netwright.formats.onnx.writing.registry import REWRITES
from netwright.formats.onnx.writing.signatures import NeedsOpset
from netwright.formats.writing.writer import Writer

__all__ = ["OnnxWriter"]


class OnnxWriter(Writer):
    _format = "ONNX"
    _rewrites = REWRITES
    _floats_round_otherwise = False

    def __init__(self, path: PathLike, *, opset: int | None = None) -> None:
        super().__init__(path)
        self.opset = opset

    def start_strategy(self, network: INetwork) -> None:
        super().start_strategy(network)
        self._opset = self.opset or network.metadata.get("onnx.opset_import", {}).get("", 17)
        self._wanted: set[int] = set()

    def finish_strategy(self) -> Path:
        while self._legalizer.faults and not self.opset and (higher := [n for n in self._wanted if n > self._opset]):
            self._opset = min(higher)
            self._legalizer.faults.clear()
            for layer in self._network.layers:
                if layer in self._network:
                    self._legalizer.legalize(layer)
        return super().finish_strategy()

    def _rehearse(self, layer: Layer) -> None:
        try:
            rehearse(layer, self._opset)
        except NeedsOpset as need:
            self._wanted.add(need.opset)
            raise

    def _keeps_rounding(self, layer: Layer) -> bool:
        return True

    def _write(self, network: INetwork, added: Sequence[Layer]) -> None:
        graph = whole_graph(network, self._opset)
        prune(graph)
        opsets = [helper.make_opsetid("", self._opset)]
        model = ModelProto(opset_import=opsets, ir_version=max(4, helper.find_min_ir_version_for(opsets)))
        Encoder(store_inside).fill(model.graph, graph)
        with replacing(self.path) as temporary:
            temporary.write_bytes(model.SerializeToString(deterministic=True))
