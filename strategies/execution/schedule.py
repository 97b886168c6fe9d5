"""Orders the steps of a run, adds the copies between memories, and finds how long each tensor is needed."""

from collections.abc import Iterator, Sequence

from netwright.backends.reference import RefWorkloadFactory
from netwright.core import (
    BackendId,
    ConstantDescriptor,
    ConstTensorHandle,
    IMemory,
    ITensorHandle,
    IWorkloadFactory,
    Layer,
    OutputSlot,
    SubTensor,
)
from netwright.core.runtime.handles import HOST_MEMORY
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.strategies.execution.aliasing import Aliasing
from netwright.strategies.execution.assignment import Assignment
from netwright.strategies.execution.context import Location, Step
from netwright.strategies.execution.edges import Edge, EdgeStrategy
from netwright.strategies.execution.memory import Block


class Schedule:
    """The steps of a lowered network, with a `Block` of memory and a lifetime for each location of a tensor."""

    def __init__(self, assignment: Assignment) -> None:
        self.steps: list[Step] = []
        self.blocks: dict[Location, Block] = {}
        self.constants: dict[Location, ITensorHandle] = {}
        self.bindings: dict[Location, Layer] = {}
        """The Input or Output layer of each device's location that is filled from the caller's array, or fills it."""
        self.edges: dict[tuple[OutputSlot | Layer, BackendId | None], Edge] = {}
        """By tensor and target, or for an output by its layer. Whether a binding is imported shows only in a run."""
        self._factory_of = assignment.factory_of
        self._locations: dict[OutputSlot, list[Location]] = {}
        network = assignment.network
        for layer in network.layers:
            if factory := self._factory_of.get(layer):
                inputs = [None if source is None else self._consume(source, factory, layer) for source in layer.sources]
                self._add(Step(layer, factory, inputs, [self._produce(slot, factory.memory) for slot in layer.outputs]))
        self.outputs = {layer.name: self._deliver(layer) for layer in network.outputs}
        self._keep_alive(list(self.outputs.values()))
        locations = {layer.name: (layer.output, HOST_MEMORY) for layer in network.inputs}
        self.inputs = {name: location for name, location in locations.items() if location in self.blocks}
        # A device's copy moves one span of bytes, and an imported array lies in no other tensor.
        ends = (location for step in self.steps if step.is_copy for location in (*step.inputs, *step.outputs))
        pinned = {location for location in ends if location and location[1] is not HOST_MEMORY}
        self.aliasing = Aliasing(self.blocks, pinned, self._offers())

    def _produce(self, tensor: OutputSlot, memory: IMemory, since: int | None = None) -> Location:
        location, now = (tensor, memory), len(self.steps)
        self._locations.setdefault(tensor, []).append(location)
        size = tensor.info.nbytes if tensor.info.is_static else 0
        self.blocks[location] = Block(size, now if since is None else since, now)
        return location

    def _consume(self, tensor: OutputSlot, factory: IWorkloadFactory, reader: Layer) -> Location:
        """Return a location of `tensor` that `factory` can read, adding the copies that bring it there."""
        memory = factory.memory
        if isinstance(tensor.layer.descriptor, ConstantDescriptor):
            return self._constant(tensor, tensor.layer.descriptor, memory)
        producer = self._factory_of.get(tensor.layer)
        if producer is not factory:
            strategy = EdgeStrategy.DIRECT if producer and memory.reads(producer.memory) else EdgeStrategy.COPIED
            name = tensor.name if producer else tensor.layer.name
            edge = Edge(name, producer.backend_id if producer else None, factory.backend_id, strategy)
            self.edges[tensor, factory.backend_id] = edge
        for location in self._locations.get(tensor, ()):
            if location[1] and memory.reads(location[1]):
                return location
        if memory.reads(HOST_MEMORY):
            return self._on_host(tensor, reader)
        source = self._on_host(tensor, reader) if producer else (tensor, None)
        location = self._produce(tensor, memory)
        self._add(Step(reader, factory, [source], [location], is_copy=True))
        if not producer:
            self.bindings[location] = tensor.layer
        return location

    def _constant(self, tensor: OutputSlot, descriptor: ConstantDescriptor, memory: IMemory) -> Location:
        if (tensor, memory) not in self.constants:
            self.constants[tensor, memory] = _constant_handle(descriptor, memory)
        return tensor, memory

    def _on_host(self, tensor: OutputSlot, reader: Layer) -> Location:
        if (location := (tensor, HOST_MEMORY)) not in self.blocks:
            producer = self._factory_of.get(tensor.layer)
            self._produce(tensor, HOST_MEMORY, since=None if producer else 0)
            if producer:
                self._add(Step(reader, producer, [(tensor, producer.memory)], [location], is_copy=True))
        return location

    def _deliver(self, output: Layer) -> Location:
        """Return the location from which an output reaches the caller."""
        tensor = output.source()
        if isinstance(tensor.layer.descriptor, ConstantDescriptor):
            return self._constant(tensor, tensor.layer.descriptor, HOST_MEMORY)
        if producer := self._factory_of.get(tensor.layer):
            self.edges[output, None] = Edge(output.name, producer.backend_id, None, EdgeStrategy.COPIED)
            location = tensor, producer.memory
            if tensor.info.is_static and (tensor, HOST_MEMORY) not in self.blocks and location not in self.bindings:
                self.bindings[location] = output
                self._add(Step(output, producer, [location], [(tensor, None)], is_copy=True))
                return tensor, None
        return self._on_host(tensor, output)

    def _add(self, step: Step) -> None:
        self._keep_alive(step.inputs)
        self.steps.append(step)

    def _keep_alive(self, locations: Sequence[Location | None]) -> None:
        for location in locations:
            if location and location in self.blocks:
                self.blocks[location].last = len(self.steps)

    def _offers(self) -> Iterator[tuple[Location, Location, SubTensor]]:
        """Yield each pair of locations that a backend says may share memory."""
        for step in self.steps:
            if not step.is_copy and (offers := list(step.factory.sub_tensors(step.layer))):
                locations = {
                    location[0]: location
                    for location in (*step.inputs, *step.outputs)
                    if location and location in self.blocks
                }
                yield from (
                    (locations[o.part], locations[o.whole], o) for o in offers if {o.part, o.whole} <= locations.keys()
                )


def _constant_handle(descriptor: ConstantDescriptor, memory: IMemory) -> ITensorHandle:
    """Put a constant where `memory`'s workloads read it. All run contexts share the handle."""
    info, stays = descriptor.tensor.info, memory is HOST_MEMORY or memory.uploads_constants
    handle = ConstTensorHandle(descriptor.tensor) if stays else memory.allocate(info.nbytes, [(info, 0)])[0]
    RefWorkloadFactory().create_workload(create_queue_descriptor(descriptor, [], [handle])).execute()
    return handle
