"""Runs a plan on one set of buffers, which one run uses at a time."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence

import attrs

from netwright.core import Array, ExecutionError, InputDescriptor, ITensorHandle, TensorInfo, ValidationError
from netwright.core.runtime.binding import Arena, Binding
from netwright.strategies.execution.arguments import cannot_take, check_out, delivered
from netwright.strategies.execution.device_io import IoBinding, lend, take_back
from netwright.strategies.execution.plan import Plan, Shapes
from netwright.strategies.execution.stage import BoundStage, Stage
from netwright.strategies.execution.steps import Location, Observer

MOST_BINDINGS = 16
"""How many sets of sizes stay bound, to spare the workloads that are made for each."""
_PAUSED = "paused"


@attrs.frozen
class _Ready:
    """A bound stage, with the handles that are written before it and read after it."""

    stage: BoundStage
    before: Mapping[str, ITensorHandle]
    """The inputs by name, or after a pause its one tensor."""
    after: Mapping[str, ITensorHandle]
    """The outputs by name, or before a pause its one tensor."""
    copied_state: Sequence[tuple[str, ITensorHandle]]
    arena_bytes: int


class RunContext:
    """The buffers of a run, and the workloads that are bound to them. Each stage has one arena, for all sizes."""

    def __init__(self, plan: Plan) -> None:
        tensors = plan.allocate()
        self._plan, self._schedule, self._tensors = plan, plan.schedule, tensors
        schedule, nothing = plan.schedule, Binding({}, {})
        self._stages = [Stage(steps, tensors, schedule.types, plan.create_workload) for steps in schedule.stages]
        self._arenas = [Arena() for _ in schedule.stages]
        self._ready: list[OrderedDict[Hashable, _Ready]] = [OrderedDict() for _ in schedule.stages]
        self._variables = list(schedule.variables.values())
        # Inputs come first, so that it is an output that gives way if two overlap.
        self.bindings = [
            IoBinding(
                location[0],
                layer.name,
                isinstance(layer.descriptor, InputDescriptor),
                tensors.callers[location[0]],
                tensors.handle(location, nothing),
            )
            for location, layer in schedule.bindings.items()
        ]
        self.arena_bytes = 0
        """What the tensors whose sizes vary took in the latest run."""

    def prepare(self, shapes: Shapes) -> None:
        """Make the workloads that a run on these shapes starts with."""
        self._first(shapes)

    def release_memory(self) -> None:
        """Give back the arenas whose sizes vary, with the bindings that point into them."""
        for ready, arena in zip(reversed(self._ready), reversed(self._arenas), strict=True):
            ready.clear()
            arena.release()

    def run(
        self, inputs: Mapping[str, Array], shapes: Shapes, out: Mapping[str, Array] | None, observer: Observer | None
    ) -> dict[str, Array]:
        """Run a plan whose inputs and outputs all lie in the host's memory."""
        results = self._execute(inputs, shapes, observer)
        if out is None:
            return {name: handle.read().copy() for name, handle in results.items()}
        return delivered({name: handle.read() for name, handle in results.items()}, out)

    def run_bound(
        self,
        inputs: Mapping[str, Array],
        shapes: Shapes,
        out: Mapping[str, Array] | None,
        observer: Observer | None,
        must_import: bool,
    ) -> tuple[dict[str, Array], list[IoBinding]]:
        """Run with the caller's arrays bound to devices. Also return the bindings that were copied, not imported."""
        out, names = {} if out is None else out, self._schedule.outputs
        check_out(out, {name: TensorInfo(each[0].info.shape, each[0].info.data_type) for name, each in names.items()})
        try:
            copied = lend(self.bindings, inputs, out, must_import)
            for binding in self.bindings:
                if observer and binding.is_input:
                    observer(binding.tensor, binding.caller, None)
            results = self._execute(inputs, shapes, observer)
            bound = {binding.name: binding.caller.map() for binding in self.bindings if not binding.is_input}
            ready = {name: array for name, array in bound.items() if out.get(name, array) is array}
            rest = {name: handle.read() for name, handle in results.items() if name not in ready}
            ready |= delivered(rest, {name: array for name, array in out.items() if name in rest})
            take_back(self.bindings)
        except BaseException:  # unlike `finally`, this also covers Ctrl-C while unbinding
            take_back(self.bindings)
            raise
        return {name: ready[name] for name in names}, copied

    def _execute(
        self, inputs: Mapping[str, Array], shapes: Shapes, observer: Observer | None
    ) -> Mapping[str, ITensorHandle]:
        """Run all stages, and return the handles of the outputs."""
        schedule = self._schedule
        key, ready = self._first(shapes)
        for variable in self._variables:
            variable.load(ready.stage.binding)
        for name, handle in ready.before.items():
            handle.write(inputs[name])
            if observer:
                observer(schedule.inputs[name][0], handle, None)
        ready.stage.execute(observer)
        self.arena_bytes = ready.arena_bytes
        for number, pause in enumerate(schedule.pauses, 1):
            decided, earlier = ready.after[_PAUSED].read(), ready.stage.binding
            key = key, decided.shape
            if (found := self._recall(number, key)) is None:
                sizes = {name: size for name, size in zip(pause.names, decided.shape, strict=True) if name}
                try:
                    found = self._bind(number, key, earlier.extended(sizes))
                except ValidationError as error:
                    raise ExecutionError(f"the sizes that the data led to do not fit: {error}") from None
            ready = found
            ready.before[_PAUSED].write(decided)
            ready.stage.execute(observer)
            self.arena_bytes += ready.arena_bytes
        if self._variables:
            for variable in self._variables:
                variable.keep(ready.stage.binding)
            for name, handle in ready.copied_state:
                self._plan.state.write(name, handle.read())
        return ready.after

    def _first(self, shapes: Shapes) -> tuple[Hashable, _Ready]:
        """Bind the first stage, unless it is bound to these shapes and to the variables as they are."""
        key = (shapes, *[each.begin() for each in self._variables]) if self._variables else shapes
        if ready := self._recall(0, key):
            return key, ready
        try:
            return key, self._bind(0, key, self._plan.first_binding(shapes))
        except ValidationError as error:
            raise cannot_take(dict(zip(self._plan.input_infos, shapes, strict=True)), error) from None

    def _recall(self, number: int, key: Hashable) -> _Ready | None:
        if ready := self._ready[number].get(key):
            self._ready[number].move_to_end(key)
        return ready

    def _bind(self, number: int, key: Hashable, binding: Binding) -> _Ready:
        schedule, arena, known = self._schedule, self._arenas[number], self._ready[number]
        self._plan.checks[number].check(binding)
        for variable in () if number else self._variables:
            variable.place(binding)
        offsets, size = self._plan.slots[number].offsets(binding)
        if size > len(arena.bytes):
            for each in self._ready[number:]:  # they hold addresses in the memory that is about to go
                each.clear()
            arena.reserve(size)
        binding.places.update({slot: (arena, offset) for slot, offset in offsets})
        before = {_PAUSED: schedule.pauses[number - 1].target} if number else schedule.inputs
        is_last = number == len(schedule.pauses)
        after = schedule.outputs if is_last else {_PAUSED: schedule.pauses[number].source}

        def handles(locations: Mapping[str, Location]) -> dict[str, ITensorHandle]:
            return {name: self._tensors.handle(each, binding) for name, each in locations.items()}

        state = [(name, self._tensors.handle(each, binding)) for name, each in schedule.copied_state if is_last]
        if len(known) >= MOST_BINDINGS:
            known.popitem(last=False)
        ready = known[key] = _Ready(self._stages[number].bind(binding), handles(before), handles(after), state, size)
        return ready
