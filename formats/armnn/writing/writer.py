"""Saves a network as `.armnn`: runs the steps from a network to a file."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import INetwork, Layer, Rounding, UnsupportedError
from netwright.core.errors import not_found
from netwright.core.files import MemoryFile, PathLike, replacing
from netwright.formats.armnn.writing.encoding import encode
from netwright.formats.armnn.writing.graph import Graph
from netwright.formats.armnn.writing.guards import guard_against_optimize
from netwright.formats.armnn.writing.integers import keep_int32_exact
from netwright.formats.armnn.writing.registry import DECOMPOSITIONS, emit
from netwright.formats.armnn.writing.support import RELEASES
from netwright.formats.common.writer import TargetFormat, Writer


class ArmnnWriter(Writer):
    """Saves a network for Arm NN's deserializer and its CpuRef. `nw.save` uses it for the suffix `.armnn`.

    Names and binding ids are kept. Every size must be fixed, and the format has no place for metadata.

    Args:
        path: The file to write.
        release: The release of Arm NN that will read it: "24.05", whose files also run in 23.08, or "20.08".
    """

    def __init__(self, path: PathLike | MemoryFile, *, release: str = "24.05") -> None:
        super().__init__(path)
        if release not in RELEASES:
            raise not_found("Arm NN release", release, RELEASES)
        self.release = release
        # Arm NN's CpuRef itself computes quantized layers in floats.
        self.target = TargetFormat(f"Arm NN {release}", DECOMPOSITIONS, quantizes_through_floats=True)

    def start_strategy(self, network: INetwork) -> None:
        super().start_strategy(network)
        if growing := [each.variable for each in self.carried if each.growing_axis is not None]:
            raise UnsupportedError(
                f"{self.path}: {self.target.name} needs fixed sizes, but the variable {growing[0]!r} grows; "
                "call `nw.state_to_io` and then `nw.fix_dimension`, for a file that takes one length"
            )
        self.require_fixed_sizes(network)

    def dry_run(self, layer: Layer) -> None:
        emit(Graph(self.release), layer)

    def keeps_rounding(self, layer: Layer) -> bool:
        descriptor = layer.descriptor
        if isinstance(descriptor, L.LstmDescriptor):
            return layer.source().info.quantization is None
        requantize = descriptor.requantize if isinstance(descriptor, L.RequantizingDescriptor) else None
        return requantize is None or requantize.rounding is Rounding.HALF_AWAY

    def write(self, network: INetwork, added: Sequence[Layer]) -> None:
        graph = Graph(self.release)
        for layer in network.layers:
            emit(graph, layer)
        graph.bind_outputs(network.outputs)
        keep_int32_exact(graph)
        guard_against_optimize(graph)
        data = encode(graph)
        with replacing(self.path) as temporary:
            temporary.write_bytes(data)
