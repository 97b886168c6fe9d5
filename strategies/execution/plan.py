"""A plan: the steps and the memory for one set of input shapes, and the run contexts that carry it out."""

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
from netwright.strategies.execution.context import Loan, Place, RunContext, Step, Watch
from netwright.strategies.execution.edges import Edge, EdgeStrategy
from netwright.strategies.execution.memory import assign_offsets
from netwright.strategies.execution.schedule import Schedule

CreateWorkload = Callable[[IWorkloadFactory, Layer, QueueDescriptorWithParameters[Any]], IWorkload]


class Plan:
    def __init__(self, assignment: Assignment, create_workload: CreateWorkload, is_nested: bool) -> None:
        self._create_workload = create_workload
        self._schedule = schedule = Schedule(assignment)
        # A body's arrays come from its workload, which the user cannot align.
        self._must_import = bool(assignment.factories[0].options.import_memory) and not is_nested
        self._idle: list[RunContext] = []
        self._imported = set(self._import_handles())
        self._copied: Sequence[Loan] = ()
        self._pooled = {
            memory: [place for place in places if schedule.sharing.is_root(place) and place not in self._imported]
            for memory in dict.fromkeys(memory for _, memory in schedule.blocks)
            if memory and (places := [p for p in schedule.blocks if p[1] is memory and p[0].info.is_static])
        }
        self.arena_sizes = {
            memory: assign_offsets([schedule.blocks[place] for place in places], memory.alignment)
            for memory, places in self._pooled.items()
        }

    @property
    def edges(self) -> list[Edge]:
        copied = {(loan.is_input, loan.name) for loan in self._copied}
        loans = self._schedule.loans
        imported = {(_is_input(loans[place]), loans[place].name): place[1] for place in self._imported}
        memories = {step.factory.backend_id: step.factory.memory for step in self._schedule.steps}

        def as_run(edge: Edge) -> Edge:
            key, backend = (edge.source is None, edge.tensor), edge.source or edge.target
            memory = None if (edge.source and edge.target) or key in copied else imported.get(key)
            is_imported = backend and memory and memories[backend].reads(memory)
            return attrs.evolve(edge, strategy=EdgeStrategy.IMPORTED) if is_imported else edge

        return list(map(as_run, self._schedule.edges.values()))

    def run(
        self, inputs: Mapping[str, Array], out: Mapping[str, Array] | None, watch: Watch | None
    ) -> dict[str, Array]:
        context = self._take()  # a `with self.context()` would be a fifth of the cost of a small run
        try:
            if not context.loans:
                return context.run(inputs, out, watch)
            results, self._copied = context.run_on_loan(inputs, out, watch, self._must_import)
            return results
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

    def _import_handles(self) -> dict[Place, IImportHandle]:
        places = self._schedule.loans
        return {place: handle for place in places if place[1] and (handle := place[1].import_handle(place[0].info))}

    def _new_context(self) -> RunContext:
        schedule = self._schedule
        callers = {tensor: PassthroughTensorHandle(tensor.info) for tensor, _ in schedule.loans}
        handles = self._allocate() | {(tensor, None): handle for tensor, handle in callers.items()}
        workloads = [(step, self._workload(step, handles)) for step in counted(schedule.steps, "workloads")]
        return RunContext(
            {name: (place[0], handles[place]) for name, place in schedule.inputs.items()},
            {name: handles[place] for name, place in schedule.outputs.items()},
            # Inputs first, so that it is an output that gives way if two overlap.
            [
                Loan(p[0], layer.name, _is_input(layer), callers[p[0]], handles[p])
                for p, layer in schedule.loans.items()
            ],
            workloads,
            handles,
            list(_linked(workloads)),
        )

    def _allocate(self) -> dict[Place, ITensorHandle]:
        blocks = self._schedule.blocks
        infos = {place: place[0].info for place in blocks}
        handles: dict[Place, ITensorHandle] = {**self._schedule.constants, **self._import_handles()}
        handles.update({place: DynamicTensorHandle(info) for place, info in infos.items() if not info.is_static})
        for memory, places in self._pooled.items():
            size, tensors = self.arena_sizes[memory], [(infos[place], blocks[place].offset) for place in places]
            try:
                handles.update(zip(places, memory.allocate(size, tensors), strict=True))
            except (MemoryError, ValueError) as error:
                raise ExecutionError(
                    f"the {size:,} bytes for these shapes cannot be had; use smaller inputs"
                ) from error
        self._schedule.sharing.derive_handles(handles, infos)
        return handles

    def _workload(self, step: Step, handles: Mapping[Place, ITensorHandle]) -> IWorkload:
        inputs, outputs = [p and handles[p] for p in step.inputs], [handles[p] for p in step.outputs]
        if step.is_copy:
            return step.factory.create_copy(QueueDescriptor(inputs, outputs))
        data = create_queue_descriptor(step.layer.descriptor, inputs, outputs)
        return self._create_workload(step.factory, step.layer, data)


def _is_input(layer: Layer) -> bool:
    return isinstance(layer.descriptor, InputDescriptor)


def _linked(workloads: Sequence[tuple[Step, IWorkload]]) -> Iterator[tuple[Step, IWorkload]]:
    """A new workload's errors are reported at the step whose queue descriptor it has, or else at the first."""
    for factory, group in itertools.groupby(workloads, lambda pair: pair[0].factory):
        steps, own = zip(*group, strict=True)
        step_of = dict(zip(map(_identity, own), steps, strict=True))
        yield from ((step_of.get(_identity(each), steps[0]), each) for each in factory.link(own))


def _identity(workload: IWorkload) -> int:
    return id(workload.data if isinstance(workload, BaseWorkload) else workload)
