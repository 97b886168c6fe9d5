"""Counts what a network holds, for the command's reports."""

import math
from collections import Counter

from netwright.core import Array, ConstTensor, INetwork
from netwright.core.graph.fields import held
from netwright.core.graph.traversal import with_bodies
from netwright.core.progress import counted, doing
from netwright.layers import StandInDescriptor


class Summary:
    """Counts the layers and constant data of a network and its bodies, without reading any weights."""

    def __init__(self, network: INetwork) -> None:
        layers = list(with_bodies(network.layers))
        descriptors = [layer.descriptor for layer in layers]
        self.layer_types = Counter(layer.type_name for layer in layers if layer.computes)
        """The computing layers: not Input, Output or Constant."""
        self.stand_ins = Counter(each.operator for each in descriptors if isinstance(each, StandInDescriptor))
        """The StandIn layers, by the operator that they stand in for."""
        # By identity, so that shared data counts once.
        self._tensors = {id(tensor): tensor for each in descriptors for _, tensor in held(each, ConstTensor)}
        self.parameters = sum(math.prod(tensor.info.static_shape) for tensor in self._tensors.values())
        self.parameter_bytes = sum(tensor.info.nbytes for tensor in self._tensors.values())

    @doing("Checking weights")
    def read_weights(self) -> list[Array]:
        """Read every constant's data, which verifies a file's checksums."""
        return [tensor.array for tensor in counted(self._tensors.values(), "tensors")]
