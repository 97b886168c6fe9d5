"""Keeps the run contexts of a plan, so that threads can share it."""

import contextlib
from collections.abc import Mapping, Sequence

import attrs

from netwright.core import Array, InputDescriptor, Layer
from netwright.strategies.execution.context import RunContext
from netwright.strategies.execution.device_io import IoBinding
from netwright.strategies.execution.edges import Edge, EdgeStrategy
from netwright.strategies.execution.plan import Plan, Shapes
from netwright.strategies.execution.steps import Observer


class ContextPool:
    """Runs a plan, each time in a run context that no other thread is using."""

    def __init__(self, plan: Plan, must_import: bool) -> None:
        self._plan, self._must_import = plan, must_import
        self._idle: list[RunContext] = []
        self._copied: Sequence[IoBinding] = ()
        self._varying_bytes = 0

    @property
    def tensor_bytes(self) -> int:
        """The memory that the tensors of the latest run took together."""
        return self._varying_bytes + sum(size for size, _ in self._plan.pooled.values())

    @property
    def edges(self) -> list[Edge]:
        """How each tensor crossed between backends in the latest run."""
        copied = {(binding.is_input, binding.name) for binding in self._copied}
        bindings = self._plan.schedule.bindings
        imported = {(_is_input(bindings[each]), bindings[each].name): each[1] for each in self._plan.imported}
        memories = {step.factory.backend_id: step.factory.memory for step in self._plan.schedule.steps}

        def as_run(edge: Edge) -> Edge:
            key, backend = (edge.source is None, edge.tensor), edge.source or edge.target
            memory = None if (edge.source and edge.target) or key in copied else imported.get(key)
            is_imported = backend and memory and memories[backend].reads(memory)
            return attrs.evolve(edge, strategy=EdgeStrategy.IMPORTED) if is_imported else edge

        return list(map(as_run, self._plan.schedule.edges.values()))

    def run(
        self, inputs: Mapping[str, Array], shapes: Shapes, out: Mapping[str, Array] | None, observer: Observer | None
    ) -> dict[str, Array]:
        """Run once. `shapes` are those of `inputs`."""
        context = self._take()
        try:
            if not context.bindings:
                return context.run(inputs, shapes, out, observer)
            results, self._copied = context.run_bound(inputs, shapes, out, observer, self._must_import)
            return results
        finally:
            self._varying_bytes = context.arena_bytes
            self._idle.append(context)

    def prepare(self, shapes: Shapes) -> None:
        """Make a run context, and the workloads that a run on these shapes starts with."""
        context = self._take()
        context.prepare(shapes)
        self._idle.append(context)

    def release_memory(self) -> None:
        """Keep one idle run context, without the memory whose size varies."""
        for variable in self._plan.schedule.variables.values():
            variable.release_memory()
        del self._idle[1:]
        with contextlib.suppress(IndexError):
            context = self._idle.pop()
            context.release_memory()
            self._idle.append(context)

    def _take(self) -> RunContext:
        """Take an idle run context, or make one if other threads hold them all."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = None
        return context or RunContext(self._plan)


def _is_input(layer: Layer) -> bool:
    return isinstance(layer.descriptor, InputDescriptor)
