"""What a network holds, in figures."""

import math
from collections import Counter
from collections.abc import Mapping

import attrs

from netwright.core import Array, BaseDescriptor, ConstTensor, INetwork, IStrategy, Layer
from netwright.core.graph.fields import held
from netwright.core.progress import counted, doing
from netwright.layers import StandInDescriptor


@attrs.define
class Summary(IStrategy):
    """Counts layers and constant data without reading any weights."""

    layer_types: Counter[str] = attrs.Factory(Counter)
    """The computing layers: not Input, Output or Constant."""
    stand_ins: Counter[str] = attrs.Factory(Counter)
    """By the operator that they stand in for."""
    tensors: dict[int, ConstTensor] = attrs.Factory(dict)
    """By identity, so that shared data counts once."""

    @classmethod
    def of(cls, network: INetwork) -> "Summary":
        summary = cls()
        network.execute_strategy(summary, nested=True)
        return summary

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        if layer.computes:
            self.layer_types[layer.type_name] += 1
        if isinstance(descriptor, StandInDescriptor):
            self.stand_ins[descriptor.operator] += 1
        self.tensors.update((id(tensor), tensor) for _, tensor in held(descriptor, ConstTensor))

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.info.static_shape) for tensor in self.tensors.values())

    @property
    def parameter_bytes(self) -> int:
        return sum(tensor.info.nbytes for tensor in self.tensors.values())

    @doing("Checking weights")
    def read_weights(self) -> list[Array]:
        """Every constant's data. Reading it verifies a file's checksums."""
        return [tensor.array for tensor in counted(self.tensors.values(), "tensors")]
