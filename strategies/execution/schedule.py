"""The steps of a run in order, with the copies between memories, and how long each tensor is needed."""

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
from netwright.strategies.execution.assignment import Assignment
from netwright.strategies.execution.context import Place, Step
from netwright.strategies.execution.edges import Edge, EdgeStrategy
from netwright.strategies.execution.memory import Block
from netwright.strategies.execution.sharing import Sharing


class Schedule:
    def __init__(self, assignment: Assignment) -> None:
        self.steps: list[Step] = []
        self.blocks: dict[Place, Block] = {}
        self.constants: dict[Place, ITensorHandle] = {}
        self.loans: dict[Place, Layer] = {}
        """The Input or Output layer of each device's place that is filled from the caller's array, or fills it."""
        self.edges: dict[tuple[OutputSlot | Layer, BackendId | None], Edge] = {}
        """By tensor and target, or for an output by its layer. Whether a loan is imported shows only in a run."""
        self._factory_of = assignment.factory_of
        self._places: dict[OutputSlot, list[Place]] = {}
        network = assignment.network
        for layer in network.layers:
            if factory := self._factory_of.get(layer):
                inputs = [None if source is None else self._consume(source, factory, layer) for source in layer.sources]
                self._add(Step(layer, factory, inputs, [self._produce(slot, factory.memory) for slot in layer.outputs]))
        self.outputs = {layer.name: self._deliver(layer) for layer in network.outputs}
        self._keep_alive(list(self.outputs.values()))
        places = {layer.name: (layer.output, HOST_MEMORY) for layer in network.inputs}
        self.inputs = {name: place for name, place in places.items() if place in self.blocks}
        # A device's copy moves one span of bytes, and an imported array lies in no other tensor.
        ends = (place for step in self.steps if step.is_copy for place in (*step.inputs, *step.outputs))
        pinned = {place for place in ends if place and place[1] is not HOST_MEMORY}
        self.sharing = Sharing(self.blocks, pinned, self._offers())

    def _produce(self, tensor: OutputSlot, memory: IMemory, since: int | None = None) -> Place:
        place, now = (tensor, memory), len(self.steps)
        self._places.setdefault(tensor, []).append(place)
        size = tensor.info.nbytes if tensor.info.is_static else 0
        self.blocks[place] = Block(size, now if since is None else since, now)
        return place

    def _consume(self, tensor: OutputSlot, factory: IWorkloadFactory, reader: Layer) -> Place:
        memory = factory.memory
        if isinstance(tensor.layer.descriptor, ConstantDescriptor):
            return self._constant(tensor, tensor.layer.descriptor, memory)
        producer = self._factory_of.get(tensor.layer)
        if producer is not factory:
            strategy = EdgeStrategy.DIRECT if producer and memory.reads(producer.memory) else EdgeStrategy.COPIED
            name = tensor.name if producer else tensor.layer.name
            edge = Edge(name, producer.backend_id if producer else None, factory.backend_id, strategy)
            self.edges[tensor, factory.backend_id] = edge
        for place in self._places.get(tensor, ()):
            if place[1] and memory.reads(place[1]):
                return place
        if memory.reads(HOST_MEMORY):
            return self._on_host(tensor, reader)
        source = self._on_host(tensor, reader) if producer else (tensor, None)
        place = self._produce(tensor, memory)
        self._add(Step(reader, factory, [source], [place], is_copy=True))
        if not producer:
            self.loans[place] = tensor.layer
        return place

    def _constant(self, tensor: OutputSlot, descriptor: ConstantDescriptor, memory: IMemory) -> Place:
        if (tensor, memory) not in self.constants:
            self.constants[tensor, memory] = _constant_handle(descriptor, memory)
        return tensor, memory

    def _on_host(self, tensor: OutputSlot, reader: Layer) -> Place:
        if (place := (tensor, HOST_MEMORY)) not in self.blocks:
            producer = self._factory_of.get(tensor.layer)
            self._produce(tensor, HOST_MEMORY, since=None if producer else 0)
            if producer:
                self._add(Step(reader, producer, [(tensor, producer.memory)], [place], is_copy=True))
        return place

    def _deliver(self, output: Layer) -> Place:
        tensor = output.source()
        if isinstance(tensor.layer.descriptor, ConstantDescriptor):
            return self._constant(tensor, tensor.layer.descriptor, HOST_MEMORY)
        if producer := self._factory_of.get(tensor.layer):
            self.edges[output, None] = Edge(output.name, producer.backend_id, None, EdgeStrategy.COPIED)
            place = tensor, producer.memory
            if tensor.info.is_static and (tensor, HOST_MEMORY) not in self.blocks and place not in self.loans:
                self.loans[place] = output
                self._add(Step(output, producer, [place], [(tensor, None)], is_copy=True))
                return tensor, None
        return self._on_host(tensor, output)

    def _add(self, step: Step) -> None:
        self._keep_alive(step.inputs)
        self.steps.append(step)

    def _keep_alive(self, places: Sequence[Place | None]) -> None:
        for place in places:
            if place and place in self.blocks:
                self.blocks[place].last = len(self.steps)

    def _offers(self) -> Iterator[tuple[Place, Place, SubTensor]]:
        for step in self.steps:
            if not step.is_copy and (offers := list(step.factory.sub_tensors(step.layer))):
                places = {place[0]: place for place in (*step.inputs, *step.outputs) if place and place in self.blocks}
                yield from ((places[o.part], places[o.whole], o) for o in offers if {o.part, o.whole} <= places.keys())


def _constant_handle(descriptor: ConstantDescriptor, memory: IMemory) -> ITensorHandle:
    """The constant where `memory`'s workloads read it, shared by all run contexts."""
    info, stays = descriptor.tensor.info, memory is HOST_MEMORY or memory.uploads_constants
    handle = ConstTensorHandle(descriptor.tensor) if stays else memory.allocate(info.nbytes, [(info, 0)])[0]
    RefWorkloadFactory().create_workload(create_queue_descriptor(descriptor, [], [handle])).execute()
    return handle
