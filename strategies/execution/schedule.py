"""Orders the steps of a run, adds the copies between memories, and finds how long each tensor is needed."""

import functools
import math
from collections.abc import Iterator, Sequence

from netwright import layers as L
from netwright.backends.reference import RefWorkloadFactory
from netwright.core import (
    BackendId,
    ConstantDescriptor,
    ConstTensor,
    ConstTensorHandle,
    IMemory,
    ITensorHandle,
    IWorkloadFactory,
    Layer,
    OutputSlot,
    SubTensor,
)
from netwright.core.graph.traversal import is_stateful
from netwright.core.runtime.binding import Binding
from netwright.core.runtime.handles import HOST_MEMORY, HostMemory
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.core.runtime.views import Buffer, View
from netwright.strategies.execution.aliasing import Aliasing
from netwright.strategies.execution.assignment import Assignment
from netwright.strategies.execution.edges import Edge, EdgeStrategy
from netwright.strategies.execution.memory import Block
from netwright.strategies.execution.sizes import SizedDescriptor, Sizes, names_in, value_of
from netwright.strategies.execution.steps import Location, Pause, Step
from netwright.strategies.execution.tensor_types import TensorTypes
from netwright.strategies.execution.variables import Variable, appending_layer

_BEFOREHAND = HostMemory()
"""Where tensors lie that are computed from sizes, before a run."""


class Schedule:
    """The steps of a lowered network, with a `Block` of memory and a lifetime for each location of a tensor.

    The steps come in stages. Between two, a run pauses for sizes that depend on data.
    """

    def __init__(self, assignment: Assignment) -> None:
        network = assignment.network
        self.types = TensorTypes(Sizes(network))
        self.stages: list[list[Step]] = [[]]
        self.pauses: list[Pause] = []
        self.stage_of: dict[str, int] = {}
        """The first stage that knows each name that a Sized layer gives."""
        self.blocks: dict[Location, Block] = {}
        self.constants: dict[Location, ITensorHandle] = {}
        self.views: dict[Location, View] = {}
        """The locations outside the arenas whose places vary: in a variable, or computed from sizes."""
        self.dynamic: set[OutputSlot] = set()
        """The tensors whose shapes are known only once they are computed."""
        self.variables: dict[Layer, Variable] = {}
        self.copied_state: list[tuple[str, Location]] = []
        """The variables whose new values cannot be computed in place, and where those lie after the last step."""
        self.bindings: dict[Location, Layer] = {}
        """The Input or Output layer of each device's location that is filled from the caller's array, or fills it."""
        self.edges: dict[tuple[OutputSlot | Layer, BackendId | None], Edge] = {}
        """By tensor and target, or for an output by its layer. Whether a binding is imported shows only in a run."""
        self._factory_of, self._state = assignment.factory_of, assignment.factories[0].options.state
        self._locations: dict[OutputSlot, list[Location]] = {}
        self._now = 0
        for layer in network.inputs:
            self._settle_type(layer.output)
        for layer in self._needed(network.layers):
            if factory := self._factory_of.get(layer):
                self._add_layer(layer, factory)
            elif isinstance(layer.descriptor, SizedDescriptor):
                self._add_names(layer, layer.descriptor)
        self.outputs = {layer.name: self._deliver(layer) for layer in network.outputs}
        self._keep_alive([*self.outputs.values(), *(location for _, location in self.copied_state)])
        locations = {layer.name: (layer.output, HOST_MEMORY) for layer in network.inputs}
        self.inputs = {name: location for name, location in locations.items() if location in self.blocks}
        # A device's copy moves one span of bytes, and an imported array lies in no other tensor.
        ends = (location for step in self.steps if step.is_copy for location in (*step.inputs, *step.outputs))
        pinned = {location for location in ends if location and location[1] is not HOST_MEMORY}
        self.aliasing = Aliasing(self.blocks, pinned | self.views.keys(), self._offers())

    @property
    def steps(self) -> list[Step]:
        """The steps of all stages."""
        return [step for stage in self.stages for step in stage]

    def _needed(self, layers: Sequence[Layer]) -> Sequence[Layer]:
        """Leave out the layers that only feed what is computed before a run, as those before a Shape may."""
        fed = {layer for layer in layers if layer.computes and layer not in self._factory_of}
        fed = {layer for layer in fed if not isinstance(layer.descriptor, SizedDescriptor)}
        for layer in reversed(layers) if fed else ():
            readers = [slot.layer for tensor in layer.outputs for slot in tensor.consumers]
            if readers and fed.issuperset(readers) and layer in self._factory_of and not is_stateful(layer):
                fed.add(layer)
        return [layer for layer in layers if layer not in fed]

    def _add_layer(self, layer: Layer, factory: IWorkloadFactory) -> None:
        parameters = layer.descriptor.parameter_inputs if not factory.runs_dynamic_shapes else ()
        inputs = [
            None if source is None else self._consume(self._resolved(source), factory, layer, name in parameters)
            for name, source in zip(layer.inputs.names, layer.sources, strict=True)
        ]
        for tensor in layer.outputs:
            self._settle_type(tensor)
        step = Step(layer, factory, inputs, [self._produce(slot, factory.memory) for slot in layer.outputs])
        if isinstance(layer.descriptor, L.ReadStateDescriptor):
            self._add_read(step, layer.descriptor)
        elif isinstance(layer.descriptor, L.WriteStateDescriptor) and factory.takes_named_sizes:
            self._add_write(step, layer.descriptor)
        self._add(step)

    def _settle_type(self, tensor: OutputSlot) -> None:
        """If a tensor has open sizes, find out whether they are known beforehand, and by which names."""
        if not self.types.sizes.is_open(tensor):
            return
        named = [each for slot in tensor.consumers if isinstance(each := slot.layer.descriptor, SizedDescriptor)]
        producer = self._factory_of.get(tensor.layer)
        if named[0].pauses if named else producer and producer.runs_dynamic_shapes:
            self.dynamic.add(tensor)
        else:
            self.types.name(tensor, named[0].names if named else [None] * tensor.info.rank)

    def _add_names(self, layer: Layer, sized: SizedDescriptor) -> None:
        if sized.pauses:
            source = self._on_host(layer.source(), layer)
            self.stages.append([])
            self.pauses.append(Pause(source, self._produce(layer.output, HOST_MEMORY), sized.names))
        self.stage_of |= dict.fromkeys(filter(None, sized.names), len(self.pauses))

    def _resolved(self, tensor: OutputSlot) -> OutputSlot:
        """The tensor that has the memory. Names that need no pause are those of the tensor before."""
        is_named = isinstance(sized := tensor.layer.descriptor, SizedDescriptor) and not sized.pauses
        return tensor.layer.source() if is_named else tensor

    def _add_read(self, step: Step, read: L.ReadStateDescriptor) -> None:
        layer, sizes = step.layer, self.types.sizes
        initial = layer.source().info
        # Only the sizes that a run knows at its start matter here.
        initial = initial.with_shape(0 if names_in([size]) & sizes.late else size for size in initial.shape)
        is_early = read.dimension is None or read.dimension in sizes.growing
        self.variables[layer] = variable = Variable(layer, self._state, initial if is_early else None)
        if step.factory.takes_named_sizes:
            self.views[step.outputs[0]] = variable.read_in_place(self.types[layer.output], appends=False)

    def _add_write(self, step: Step, write: L.WriteStateDescriptor) -> None:
        read, (held, value) = step.layer.source().layer, step.inputs
        assert held and value
        if value not in self.blocks or value in self.views:
            self.copied_state.append((write.variable, value))
            return
        variable, concat = self.variables[read], appending_layer(read, step.layer)
        appends = held in self.views and concat is not None and self._factory_of[concat] is step.factory
        if appends:
            self.views[held] = variable.read_in_place(self.types[read.output], appends)
        self.views[value] = variable.write_in_place(self.types[value[0]], appends)
        self.blocks[value].stage = 0

    def _produce(self, tensor: OutputSlot, memory: IMemory, is_given: bool = False) -> Location:
        location, size = (tensor, memory), 0
        self._locations.setdefault(tensor, []).append(location)
        if tensor not in self.dynamic:
            info = self.types[tensor]
            size = math.prod(map(self.types.typical, info.shape)) * info.data_type.numpy.itemsize
        first, stage = (0, 0) if is_given else (self._now, len(self.stages) - 1)
        self.blocks[location] = Block(size, first, self._now, stage)
        return location

    def _consume(self, tensor: OutputSlot, factory: IWorkloadFactory, reader: Layer, is_parameter: bool) -> Location:
        """Return a location of `tensor` that `factory` can read, adding the copies that bring it there."""
        memory = factory.memory
        if known := self._known(tensor, memory):
            return known
        # A kernel may need a parameter's values before it runs, though a layer computes them too.
        is_needed = is_parameter and (not tensor.info.has_known_values or self.types.sizes.names_of(tensor))
        if is_needed and (memory is HOST_MEMORY or memory.uploads_constants) and self.types.sizes.follows(tensor):
            return self._computed(tensor, _BEFOREHAND)
        origin = tensor.layer.source() if isinstance(tensor.layer.descriptor, SizedDescriptor) else tensor
        producer = self._factory_of.get(origin.layer)
        if producer is not factory:
            strategy = EdgeStrategy.DIRECT if producer and memory.reads(producer.memory) else EdgeStrategy.COPIED
            name = origin.name if producer else origin.layer.name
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

    def _known(self, tensor: OutputSlot, memory: IMemory) -> Location | None:
        """Return the location of a tensor that is a constant, or that no step computes. None for any other."""
        layer = tensor.layer
        if isinstance(layer.descriptor, ConstantDescriptor):
            if (tensor, memory) not in self.constants:
                self.constants[tensor, memory] = _constant_handle(layer.descriptor, memory)
            return tensor, memory
        is_folded = (
            layer.computes and layer not in self._factory_of and not isinstance(layer.descriptor, SizedDescriptor)
        )
        return self._computed(tensor, memory) if is_folded else None

    def _computed(self, tensor: OutputSlot, memory: IMemory) -> Location:
        """Return the location of a tensor that follows from sizes."""
        location, info = (tensor, memory), tensor.info
        if location in self.views or location in self.constants:
            return location
        if self.types.sizes.names_of(tensor):
            buffer = Buffer(functools.partial(value_of, tensor))
            self.views[location] = View.dense(buffer, info.shape, info.data_type.numpy)
        else:
            constant = ConstantDescriptor(tensor=ConstTensor(value_of(tensor, Binding({}, {})), info.quantization))
            self.constants[location] = _constant_handle(constant, HOST_MEMORY if memory is _BEFOREHAND else memory)
        return location

    def _on_host(self, tensor: OutputSlot, reader: Layer) -> Location:
        if (location := (tensor, HOST_MEMORY)) not in self.blocks:
            producer = self._factory_of.get(tensor.layer)
            self._produce(tensor, HOST_MEMORY, is_given=not producer)
            if producer:
                self._add(Step(reader, producer, [(tensor, producer.memory)], [location], is_copy=True))
        return location

    def _deliver(self, output: Layer) -> Location:
        """Return the location from which an output reaches the caller."""
        tensor = self._resolved(output.source())
        if known := self._known(tensor, HOST_MEMORY):
            return known
        if producer := self._factory_of.get(tensor.layer):
            self.edges[output, None] = Edge(output.name, producer.backend_id, None, EdgeStrategy.COPIED)
            location = tensor, producer.memory
            if (tensor, HOST_MEMORY) not in self.blocks and location not in self.bindings:
                self.bindings[location] = output
                self._add(Step(output, producer, [location], [(tensor, None)], is_copy=True))
                return tensor, None
        return self._on_host(tensor, output)

    def _add(self, step: Step) -> None:
        self._keep_alive(step.inputs)
        self.stages[-1].append(step)
        self._now += 1

    def _keep_alive(self, locations: Sequence[Location | None]) -> None:
        for location in locations:
            if location and location in self.blocks:
                self.blocks[location].last = self._now

    def _offers(self) -> Iterator[tuple[Location, Location, SubTensor]]:
        """Yield each pair of locations that a backend says may share memory."""
        for step in self.steps:
            if not step.is_copy and (offers := list(step.factory.sub_tensors(step.layer))):
                tensors = zip((*step.layer.sources, *step.layer.outputs), (*step.inputs, *step.outputs), strict=True)
                locations = {tensor: each for tensor, each in tensors if each and self._can_share(each)}
                for offer in offers:
                    if {offer.part, offer.whole} <= locations.keys() and self.types.sizes.are_bindable(
                        offer.origin or ()
                    ):
                        yield locations[offer.part], locations[offer.whole], offer

    def _can_share(self, location: Location) -> bool:
        view = self.views.get(location)
        return location in self.blocks and location[0] not in self.dynamic and (view is None or view.is_dense)


def _constant_handle(descriptor: ConstantDescriptor, memory: IMemory) -> ITensorHandle:
    """Put a constant where `memory`'s workloads read it. All run contexts share the handle."""
    info, stays = descriptor.tensor.info, memory is HOST_MEMORY or memory.uploads_constants
    handle = ConstTensorHandle(descriptor.tensor) if stays else memory.allocate(info.nbytes, [(info, 0)])[0]
    RefWorkloadFactory().create_workload(create_queue_descriptor(descriptor, [], [handle])).execute()
    return handle
