"""Runs a network one layer at a time on sample data, so that two networks can be compared in step."""

import weakref
from collections.abc import Mapping, Sequence

import numpy as np

import netwright.layers as L
from netwright.backends.reference.evaluation import can_evaluate, evaluate
from netwright.core import BackendId, ConstTensor, Dim, INetwork, Layer, Shape, TensorInfo
from netwright.core.graph.specialization import specialized
from netwright.core.graph.traversal import with_bodies
from netwright.strategies.editing.names import dimension_names
from netwright.strategies.execution.executor import Executor
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.sample_inputs import accepts, sample_inputs, shape_at

Operands = Sequence[ConstTensor | None]

# Tried in turn for sizes that vary. A size of 1 hides mistakes, and strided networks need room.
_SIZES = (5, 32, 64, 224, 1)
_MOST_ITERATIONS = 256


class SizedCopy:
    """A private copy of a network in which some dimensions have `sizes`, and all the rest have the size `other`."""

    def __init__(self, network: INetwork, sizes: Mapping[str, Dim], other: int) -> None:
        self.sizes, self.other = {**dict.fromkeys(dimension_names(network), other), **sizes}, other
        shapes = {name: self.shape(info.shape) for name, info in network.input_infos.items()}
        self.network = specialized(network, self.sizes, shapes)
        self.layers = dict(zip(network.layers, self.network.layers, strict=True))
        """The copy of each layer of the network."""
        weakref.finalize(self, self.network.release_weights)

    def shape(self, shape: Shape) -> tuple[int, ...]:
        """Evaluate a shape of the network at this copy's sizes."""
        return shape_at(shape, self.sizes, self.other)


def workable_size(network: INetwork, sizes: Mapping[str, int]) -> int:
    """Choose a size for all the dimensions that `sizes` leaves out: if possible, one that the layers accept."""
    for size in _SIZES:
        every = {**dict.fromkeys(dimension_names(network), size), **sizes}
        shapes = {name: shape_at(info.shape, every, size) for name, info in network.input_infos.items()}
        if accepts(network, every, shapes):
            return size
    return _SIZES[1]


def sample(info: TensorInfo, shape: tuple[int, ...], seed: int) -> ConstTensor:
    """Draw a tensor of this type and shape, as `sample_inputs` does."""
    return ConstTensor(sample_inputs({"": info}, {"": shape}, seed)[""], info.quantization)


def run_layer(layer: Layer, operands: Operands) -> list[ConstTensor]:
    """Run a layer of a `SizedCopy` on CpuRef. It may have bodies, or be a StandIn that is implemented."""
    if can_evaluate(layer):
        return evaluate(layer, operands)
    network = INetwork()
    copy = network.add_layer(layer.descriptor, [each and network.add_constant(each) for each in operands])
    for index, slot in enumerate(copy.outputs):
        network.add_output(f"output_{index}", slot)
    results = compile_bounded(network).run({}).values()
    network.release_weights()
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
