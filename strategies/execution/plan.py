"""Lays out the steps and the memory for one set of input shapes, and makes the run contexts that carry them out."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

from netwright.core import (
    Array,
    BaseWorkload,
    ExecutionError,
    IImportHandle,
    IMemory,
    InputDescriptor,
    ITensorHandle,
    IWorkload,
    IWorkloadFactory,
    Layer,
    QueueDescriptor,
    QueueDescriptorWithParameters,
)
from netwright.core.progress import counted
from netwright.core.runtime.handles import DynamicTensorHandle, PassthroughTensorHandle
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.strategies.execution.assignment import Assignment
from netwright.strategies.execution.context import IoBinding, Location, Observer, RunContext, Step
from netwright.strategies.execution.edges import Edge, EdgeStrategy
from netwright.strategies.execution.memory import assign_offsets
from netwright.strategies.execution.schedule import Schedule

CreateWorkload = Callable[[IWorkloadFactory, Layer, QueueDescriptorWithParameters[Any]], IWorkload]


class Plan:
    """The schedule and the arenas for one set of input shapes, with a pool of run contexts."""

    def __init__(self, assignment: Assignment, create_workload: CreateWorkload, is_nested: bool) -> None:
        self._create_workload = create_workload
        self._schedule = schedule = Schedule(assignment)
        # A body's arrays come from its workload, which the user cannot align.
        self._must_import = bool(assignment.factories[0].options.import_memory) and not is_nested
        self._idle: list[RunContext] = []
        self._imported = set(self._import_handles())
        self._copied: Sequence[IoBinding] = ()
        self._pooled: dict[IMemory, list[Location]] = {}
        """For each memory, the locations that lie in its arena."""
        for location in schedule.blocks:
            tensor, memory = location
            if memory and tensor.info.is_static:
                pooled = self._pooled.setdefault(memory, [])
                if schedule.aliasing.is_root(location) and location not in self._imported:
                    pooled.append(location)
        self.arena_sizes = {
            memory: assign_offsets([schedule.blocks[location] for location in locations], memory.alignment)
            for memory, locations in self._pooled.items()
        }

    @property
    def edges(self) -> list[Edge]:
        """How each tensor crossed between backends in the latest run."""
        copied = {(binding.is_input, binding.name) for binding in self._copied}
        bindings = self._schedule.bindings
        imported = {(_is_input(bindings[each]), bindings[each].name): each[1] for each in self._imported}
        memories = {step.factory.backend_id: step.factory.memory for step in self._schedule.steps}

        def as_run(edge: Edge) -> Edge:
            key, backend = (edge.source is None, edge.tensor), edge.source or edge.target
            memory = None if (edge.source and edge.target) or key in copied else imported.get(key)
            is_imported = backend and memory and memories[backend].reads(memory)
            return attrs.evolve(edge, strategy=EdgeStrategy.IMPORTED) if is_imported else edge

        return list(map(as_run, self._schedule.edges.values()))

    def run(
        self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None, observer: Observer | None
    ) -> dict[str, Array]:
        """Run once, in a run context that no other thread is using."""
        context = self._take()  # a `with self.context()` would be a fifth of the cost of a small run
        try:
            if not context.bindings:
                return context.run(inputs, out, observer)
            results, self._copied = context.run_bound(inputs, out, observer, self._must_import)
            return results
        finally:
            self._idle.append(context)

    @contextmanager
    def context(self) -> Iterator[RunContext]:
        """Hold a run context, making one if none is idle."""
        context = self._take()
        try:
            yield context
        finally:
            self._idle.append(context)

    def _take(self) -> RunContext:
        """Take an idle run context, or make one if other threads hold them all."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = None
        return context or self._new_context()

    def _import_handles(self) -> dict[Location, IImportHandle]:
        bound = self._schedule.bindings
        return {(t, memory): handle for t, memory in bound if memory and (handle := memory.import_handle(t.info))}

    def _new_context(self) -> RunContext:
        schedule = self._schedule
        callers = {tensor: PassthroughTensorHandle(tensor.info) for tensor, _ in schedule.bindings}
        handles = self._allocate() | {(tensor, None): handle for tensor, handle in callers.items()}
        workloads = [(step, self._workload(step, handles)) for step in counted(schedule.steps, "workloads")]
        return RunContext(
            {name: (location[0], handles[location]) for name, location in schedule.inputs.items()},
            {name: handles[location] for name, location in schedule.outputs.items()},
            # Inputs first, so that it is an output that gives way if two overlap.
            [
                IoBinding(p[0], layer.name, _is_input(layer), callers[p[0]], handles[p])
                for p, layer in schedule.bindings.items()
            ],
            workloads,
            handles,
            list(_linked(workloads)),
        )

    def _allocate(self) -> dict[Location, ITensorHandle]:
        blocks = self._schedule.blocks
        infos = {location: location[0].info for location in blocks}
        handles: dict[Location, ITensorHandle] = {**self._schedule.constants, **self._import_handles()}
        handles.update({location: DynamicTensorHandle(info) for location, info in infos.items() if not info.is_static})
        for memory, locations in self._pooled.items():
            size, tensors = self.arena_sizes[memory], [(infos[each], blocks[each].offset) for each in locations]
            try:
                handles.update(zip(locations, memory.allocate(size, tensors), strict=True))
            except (MemoryError, ValueError) as error:
                raise ExecutionError(
                    f"the {size:,} bytes for these shapes cannot be had; use smaller inputs"
                ) from error
        self._schedule.aliasing.derive_handles(handles, infos)
        return handles

    def _workload(self, step: Step, handles: Mapping[Location, ITensorHandle]) -> IWorkload:
        inputs, outputs = [p and handles[p] for p in step.inputs], [handles[p] for p in step.outputs]
        if step.is_copy:
            return step.factory.create_copy(QueueDescriptor(inputs, outputs))
        data = create_queue_descriptor(step.layer.descriptor, inputs, outputs)
        return self._create_workload(step.factory, step.layer, data)


def _is_input(layer: Layer) -> bool:
    return isinstance(layer.descriptor, InputDescriptor)


def _linked(workloads: Sequence[tuple[Step, IWorkload]]) -> Iterator[tuple[Step, IWorkload]]:
    """Let each backend join its consecutive workloads, and pair each result with the step to blame for its errors.

    That is the step whose queue descriptor it has, or else the first.
    """
    for factory, group in itertools.groupby(workloads, lambda pair: pair[0].factory):
        steps, own = zip(*group, strict=True)
        step_of = dict(zip(map(_identity, own), steps, strict=True))
        yield from ((step_of.get(_identity(each), steps[0]), each) for each in factory.link(own))


def _identity(workload: IWorkload) -> int:
    return id(workload.data if isinstance(workload, BaseWorkload) else workload)
