"""Counts the layers and the parameters of a network, without reading any weights."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from netwright import layers as L
from netwright.core import Array, ConstTensor, INetwork, InputSlot, Layer, TensorInfo
from netwright.core.graph.fields import held
from netwright.core.graph.traversal import with_bodies
from netwright.core.progress import counted, doing


class Weight(NamedTuple):
    """How many parameters one constant holds, and in how many bytes."""

    parameters: int
    nbytes: int


Weights = dict[Hashable, Weight]
"""By the memory that they lie in, so that what is shared counts once."""


def weights_of(layers: Iterable[Layer]) -> Weights:
    """Find the constants that count as parameters among those that these layers and their bodies hold or read."""
    weights: Weights = {}
    for layer in with_bodies(layers):
        uses: list[tuple[ConstTensor, InputSlot | None]] = [
            (tensor, slot) for slot in layer.inputs if (tensor := slot.const_tensor) is not None
        ]
        if not isinstance(layer.descriptor, L.ConstantDescriptor):  # whose readers tell what it is
            uses += [(tensor, None) for _, tensor in held(layer.descriptor, ConstTensor)]
        for tensor, slot in uses:
            is_packed = slot is not None and isinstance(layer.descriptor, L.DequantizePackedDescriptor)
            if (count := _parameters(tensor.info, slot)) or is_packed:  # whose scales are bytes, but no parameters
                weights[tensor.memory_key] = Weight(count, tensor.info.nbytes)
    return weights


def total_weight(weights: Weights) -> Weight:
    """Add up the parameters and the bytes."""
    return Weight(sum(each.parameters for each in weights.values()), sum(each.nbytes for each in weights.values()))


def _parameters(info: TensorInfo, slot: InputSlot | None) -> int:
    """Count the parameters in a constant that `slot` reads. Shapes, indices, scalars and statistics have none."""
    reader, name = (slot.layer.descriptor, slot.name) if slot else (None, "")
    if isinstance(reader, L.DequantizePackedDescriptor):
        return math.prod(reader.shape) if name == "input" else 0
    is_statistic = isinstance(reader, L.BatchNormalizationDescriptor) and name in ("mean", "variance")
    is_position = reader is not None and name in (*reader.position_inputs, *reader.parameter_inputs)
    if not info.rank or is_statistic or is_position or isinstance(reader, L.ReadStateDescriptor):
        return 0
    is_byte = info.data_type.is_integer and info.data_type.numpy.itemsize == 1 and not name.endswith("zero_point")
    is_real = info.data_type.is_float or info.quantization or isinstance(reader, L.ReinterpretDescriptor)
    return math.prod(info.static_shape) if is_real or is_byte else 0


class Summary:
    """Counts the layers and the parameters of a network and its bodies. The network may be invalid."""

    def __init__(self, network: INetwork) -> None:
        layers = list(with_bodies(network.layers))
        descriptors = [layer.descriptor for layer in layers]
        self.layer_types = Counter(layer.type_name for layer in layers if layer.computes)
        """The computing layers: not Input, Output or Constant."""
        self.stand_ins = Counter(each.operator for each in descriptors if isinstance(each, L.StandInDescriptor))
        """The StandIn layers, by the operator that they stand in for."""
        self.parameters, self.parameter_bytes = total_weight(weights_of(network.layers))
        self._tensors = {id(tensor): tensor for each in descriptors for _, tensor in held(each, ConstTensor)}

    @doing("Checking weights")
    def read_weights(self) -> list[Array]:
        """Read every constant's data, which verifies a file's checksums."""
        return [tensor.array for tensor in counted(self._tensors.values(), "tensors")]
