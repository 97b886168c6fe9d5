"""Running a network one layer at a time on sample data, so that two networks can be compared in step."""

from collections.abc import Mapping, Sequence

import numpy as np

import netwright.layers as L
from netwright.backends.reference.evaluation import can_evaluate, evaluate
from netwright.core import BackendId, ConstTensor, Dim, INetwork, Layer, NetwrightError, Shape, TensorInfo, dims
from netwright.core.graph.inference import rule_faults
from netwright.core.graph.specialization import specialized
from netwright.core.graph.traversal import with_bodies
from netwright.strategies.execution.executor import Executor
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.sample_inputs import sample_inputs

Operands = Sequence[ConstTensor | None]

# Tried in turn for sizes that vary. A size of 1 hides mistakes, and strided networks need room.
_SIZES = (5, 32, 64, 224, 1)
_MOST_ITERATIONS = 256


class SizedCopy:
    """A copy of a network in which named dimensions have `sizes`, and those without one have `other`."""

    def __init__(self, network: INetwork, sizes: Mapping[str, int], other: int) -> None:
        names = {name for info in network.input_infos.values() for dim in info.shape for name in dims.names_in(dim)}
        self.sizes, self.other = {**dict.fromkeys(names, other), **sizes}, other
        shapes = {name: self.shape(info.shape) for name, info in network.input_infos.items()}
        self.network = specialized(network, self.sizes, shapes)
        self.layers = dict(zip(network.layers, self.network.layers, strict=True))
        """The copy of each layer of the network."""

    def size(self, dim: Dim) -> int:
        size = dims.substitute(dim, self.sizes)
        return max(size, 0) if isinstance(size, int) else self.other

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.size, shape))


def workable_size(network: INetwork, sizes: Mapping[str, int]) -> int:
    """A size for all the dimensions that `sizes` leaves out: if possible, one that the network's layers accept."""

    def fits(size: int) -> bool:
        try:
            return not any(map(rule_faults, SizedCopy(network, sizes, size).network.layers))
        except NetwrightError:
            return False

    return next(filter(fits, _SIZES), _SIZES[1])


def sample(info: TensorInfo, shape: tuple[int, ...], seed: int) -> ConstTensor:
    return ConstTensor(sample_inputs({"": info}, {"": shape}, seed)[""], info.quantization)


def run_layer(layer: Layer, operands: Operands) -> list[ConstTensor]:
    """The results of a layer of a `SizedCopy` on CpuRef. It may have bodies, or be a StandIn that is implemented."""
    if can_evaluate(layer):
        return evaluate(layer, operands)
    network = INetwork()
    copy = network.add_layer(layer.descriptor, [each and network.add_constant(each) for each in operands])
    for index, slot in enumerate(copy.outputs):
        network.add_output(f"output_{index}", slot)
    results = compile_bounded(network).run({}).values()
    return [ConstTensor(array, slot.info.quantization) for array, slot in zip(results, copy.outputs, strict=True)]


def compile_bounded(network: INetwork) -> CompiledModel:
    """Compile for CpuRef, after giving the network's loops a limit: on sample data, one might never end."""
    for layer in list(with_bodies(network.layers)):
        if isinstance(layer.descriptor, L.LoopDescriptor):
            slot = layer.inputs["trip_count"]
            count = None if slot.source is None else slot.source.info.elements
            if slot.source is None:
                slot.connect(np.int64(_MOST_ITERATIONS))
            elif not (count and isinstance(count[0], int) and count[0] <= _MOST_ITERATIONS):
                slot.connect(L.minimum(L.cast(slot.source, "int64"), _MOST_ITERATIONS))
    model: CompiledModel = network.execute_strategy(Executor([BackendId.CpuRef]))
    return model
