"""A plan: the steps and the memory for one set of input shapes, and the run contexts that carry it out."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

from netwright.backends.reference import RefWorkloadFactory
from netwright.core import (
    Array,
    BackendId,
    BaseWorkload,
    ConstantDescriptor,
    ConstTensorHandle,
    ExecutionError,
    FileError,
    IMemory,
    ITensorHandle,
    IWorkload,
    IWorkloadFactory,
    Layer,
    OutputSlot,
    QueueDescriptor,
    QueueDescriptorWithParameters,
)
from netwright.core.handles import HOST_MEMORY, DynamicTensorHandle
from netwright.core.workload import MemCopyWorkload
from netwright.strategies.execution.arguments import delivered
from netwright.strategies.execution.assignment import Assignment
from netwright.strategies.execution.memory import Block, assign_offsets

CreateWorkload = Callable[[IWorkloadFactory, Layer, QueueDescriptorWithParameters[Any]], IWorkload]
Watch = Callable[[OutputSlot, ITensorHandle, BackendId | None], None]
"""Told of each tensor as soon as it has its value."""
_Place = tuple[OutputSlot, IMemory]
"""A tensor in one memory. A tensor that crosses between memories has several places."""


@attrs.frozen
class _Step:
    layer: Layer
    factory: IWorkloadFactory | None
    """None for a copy between memories, made for `layer`."""
    inputs: Sequence[_Place | None]
    outputs: Sequence[_Place]


@attrs.frozen
class RunContext:
    """Buffers and the workloads bound to them. One run uses it at a time."""

    inputs: Mapping[str, tuple[OutputSlot, ITensorHandle]]
    outputs: Mapping[str, ITensorHandle]
    workloads: Sequence[tuple[_Step, IWorkload]]
    handles: Mapping[_Place, ITensorHandle]
    linked: Sequence[tuple[_Step, IWorkload]]
    """The same work in as few calls as the backends can make it, for runs that nobody watches."""

    def execute(self, inputs: Mapping[str, Array], watch: Watch | None = None) -> None:
        for name, (tensor, handle) in self.inputs.items():
            handle.write(inputs[name])
            if watch:
                watch(tensor, handle, None)
        for step, workload in self.workloads if watch else self.linked:
            try:
                workload.execute()
            except FileError:
                raise  # damaged weights, found as they are first read
            except Exception as error:
                raise ExecutionError(str(step.layer.fault(f"failed while running: {error}"))) from error
            if watch and step.factory:
                for place in step.outputs:
                    watch(place[0], self.handles[place], step.factory.backend_id)


class Plan:
    def __init__(self, assignment: Assignment, create_workload: CreateWorkload) -> None:
        self._create_workload = create_workload
        self._steps: list[_Step] = []
        self._home: dict[OutputSlot, IMemory] = {}
        self._blocks: dict[_Place, Block] = {}
        self._constants: dict[_Place, ITensorHandle] = {}
        self._idle: list[RunContext] = []
        network = assignment.network
        self._inputs = {layer.name: self._produce(layer.output, HOST_MEMORY) for layer in network.inputs}
        for layer in network.layers:
            if factory := assignment.factory_of.get(layer):
                inputs = [source and self._consume(source, factory.memory, layer) for source in layer.sources]
                self._add_step(layer, factory, inputs, [self._produce(slot, factory.memory) for slot in layer.outputs])
        self._outputs = {layer.name: self._consume(layer.source(), HOST_MEMORY, layer) for layer in network.outputs}
        self._keep_alive(list(self._outputs.values()))
        self._share_sub_tensors()
        outermost = [(memory, block) for (_, memory), block in self._blocks.items() if block.parent is None]
        self.arena_sizes = {
            memory: assign_offsets([block for home, block in outermost if home is memory], memory.alignment)
            for memory in dict.fromkeys(memory for _, memory in self._blocks)
        }

    def run(
        self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None, watch: Watch | None
    ) -> dict[str, Array]:
        context = self._take()  # a `with self.context()` would be a fifth of the cost of a small run
        try:
            context.execute(inputs, watch)
            return delivered({name: handle.read() for name, handle in context.outputs.items()}, out)
        finally:
            self._idle.append(context)

    @contextmanager
    def context(self) -> Iterator[RunContext]:
        context = self._take()
        try:
            yield context
        finally:
            self._idle.append(context)

    def _take(self) -> RunContext:
        """An idle run context, or a new one if other threads hold them all."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = None
        return context or self._new_context()

    def _produce(self, tensor: OutputSlot, memory: IMemory) -> _Place:
        self._home.setdefault(tensor, memory)
        now = len(self._steps)
        self._blocks[tensor, memory] = Block(tensor.info.nbytes if tensor.info.is_static else 0, now, now)
        return tensor, memory

    def _consume(self, tensor: OutputSlot, memory: IMemory, reader: Layer) -> _Place:
        place = tensor, memory
        if isinstance(descriptor := tensor.layer.descriptor, ConstantDescriptor):
            if place not in self._constants:
                self._constants[place] = _constant_handle(descriptor, memory)
        elif place not in self._blocks:
            self._add_step(reader, None, [(tensor, self._home[tensor])], [self._produce(tensor, memory)])
        return place

    def _add_step(
        self,
        layer: Layer,
        factory: IWorkloadFactory | None,
        inputs: Sequence[_Place | None],
        outputs: Sequence[_Place],
    ) -> None:
        self._keep_alive(inputs)
        self._steps.append(_Step(layer, factory, inputs, outputs))

    def _keep_alive(self, places: Sequence[_Place | None]) -> None:
        for place in places:
            if place and place in self._blocks:
                self._blocks[place].last = len(self._steps)

    def _share_sub_tensors(self) -> None:
        """Each tensor is written once, so two that hold the same bytes can share them for as long as either lives."""
        for step in self._steps:
            if factory := step.factory:
                for each in factory.sub_tensors(step.layer):
                    part, whole = (self._blocks.get((tensor, factory.memory)) for tensor in (each.part, each.whole))
                    if part and whole:
                        whole.contain(part, each.offset)

    def _new_context(self) -> RunContext:
        handles = dict(self._constants)
        handles.update(
            {place: DynamicTensorHandle(place[0].info) for place in self._blocks if not place[0].info.is_static}
        )
        for memory, size in self.arena_sizes.items():
            places = [place for place in self._blocks if place[1] is memory and place not in handles]
            tensors = [(place[0].info, self._blocks[place].locate()[1]) for place in places]
            try:
                handles.update(zip(places, memory.allocate(size, tensors), strict=True))
            except (MemoryError, ValueError) as error:
                raise ExecutionError(
                    f"the {size:,} bytes for these shapes cannot be had; use smaller inputs"
                ) from error
        workloads = [(step, self._workload(step, handles)) for step in self._steps]
        return RunContext(
            {name: (place[0], handles[place]) for name, place in self._inputs.items()},
            {name: handles[place] for name, place in self._outputs.items()},
            workloads,
            handles,
            list(_linked(workloads)),
        )

    def _workload(self, step: _Step, handles: Mapping[_Place, ITensorHandle]) -> IWorkload:
        inputs, outputs = [p and handles[p] for p in step.inputs], [handles[p] for p in step.outputs]
        if step.factory is None:
            return MemCopyWorkload(QueueDescriptor(inputs, outputs))
        data = step.layer.descriptor.create_queue_descriptor(inputs, outputs)
        return self._create_workload(step.factory, step.layer, data)


def _linked(workloads: Sequence[tuple[_Step, IWorkload]]) -> Iterator[tuple[_Step, IWorkload]]:
    """A new workload's errors are reported at the step whose queue descriptor it has, or else at the first."""
    for factory, group in itertools.groupby(workloads, lambda pair: pair[0].factory):
        steps, own = zip(*group, strict=True)
        step_of = dict(zip(map(_identity, own), steps, strict=True))
        yield from ((step_of.get(_identity(each), steps[0]), each) for each in (factory.link(own) if factory else own))


def _identity(workload: IWorkload) -> int:
    return id(workload.data if isinstance(workload, BaseWorkload) else workload)


def _constant_handle(descriptor: ConstantDescriptor, memory: IMemory) -> ITensorHandle:
    """The constant where `memory`'s workloads read it, shared by all run contexts."""
    info = descriptor.tensor.info
    handle = (
        ConstTensorHandle(descriptor.tensor) if memory is HOST_MEMORY else memory.allocate(info.nbytes, [(info, 0)])[0]
    )
    RefWorkloadFactory().create_workload(descriptor.create_queue_descriptor([], [handle])).execute()
    return handle
