"""Lays out the steps and the memory of a network for all its sizes."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from netwright.core import IImportHandle, IMemory, TensorInfo, dims
from netwright.core.runtime.binding import Binding
from netwright.core.runtime.handles import HOST_MEMORY
from netwright.core.runtime.views import Buffer, View
from netwright.core.types.expressions import evaluator
from netwright.strategies.execution.arguments import bound_sizes
from netwright.strategies.execution.assignment import Assignment
from netwright.strategies.execution.lowering import lower
from netwright.strategies.execution.memory import assign_offsets, assign_slots
from netwright.strategies.execution.schedule import Schedule
from netwright.strategies.execution.shape_checks import Doubt, ShapeChecks
from netwright.strategies.execution.stage import CreateWorkload
from netwright.strategies.execution.steps import Location
from netwright.strategies.execution.tensors import Tensors

Shapes = tuple[tuple[int, ...], ...]
"""The shape of each input, in order."""


class Slots:
    """The places in one arena for the tensors whose sizes vary. Tensors take turns in a slot."""

    def __init__(self, schedule: Schedule, locations: Sequence[Location]) -> None:
        self.views: dict[Location, View] = {}
        numbers: dict[dims.Dim, int] = {}
        self._slots: dict[Buffer, set[int]] = {}
        """For each slot, the numbers of the sizes that it must hold."""
        for members in assign_slots([schedule.blocks[each] for each in locations]):
            sizes = self._slots[slot := Buffer()] = set()
            for location in (locations[member] for member in members):
                info = schedule.types[location[0]]
                view = self.views[location] = View.dense(slot, info.shape, info.data_type.numpy)
                sizes.add(numbers.setdefault(view.size * view.itemsize, len(numbers)))
        self._evaluate = evaluator(tuple(numbers))

    def offsets(self, binding: Binding) -> tuple[Iterable[tuple[Buffer, int]], int]:
        """Return each slot with its offset, and the size of the arena."""
        unit = HOST_MEMORY.alignment
        size_of = [-(-size // unit) * unit for size in self._evaluate(binding)].__getitem__
        *offsets, total = itertools.accumulate([max(map(size_of, each)) for each in self._slots.values()], initial=0)
        return zip(self._slots, offsets, strict=True), total


class Plan:
    """The schedule and the arenas of a private copy of a network, which it lowers. It holds no address."""

    def __init__(self, assignment: Assignment, create_workload: CreateWorkload) -> None:
        network, options = assignment.network, assignment.factories[0].options
        self.create_workload, self.state = create_workload, options.state
        self.input_infos: Mapping[str, TensorInfo] = network.input_infos
        lower(assignment)
        self.schedule = schedule = Schedule(assignment)
        self.imported = set(self._import_handles())
        fixed: dict[IMemory, list[Location]] = {}
        varying: list[list[Location]] = [[] for _ in schedule.stages]
        for location, block in schedule.blocks.items():
            tensor, memory = location
            if memory and tensor not in schedule.dynamic and location not in schedule.views:
                roots = fixed.setdefault(memory, []) if tensor.info.is_static else varying[block.stage]
                if schedule.aliasing.is_root(location) and location not in self.imported:
                    roots.append(location)
        self.pooled = {
            memory: (assign_offsets([schedule.blocks[location] for location in locations], memory.alignment), locations)
            for memory, locations in fixed.items()
        }
        self.slots = [Slots(schedule, locations) for locations in varying]
        doubts: list[list[Doubt]] = [[] for _ in schedule.stages]
        for doubt in assignment.doubts:
            if schedule.types.sizes.are_bindable(map(dims.as_dim, doubt.names)):  # or lowering has made it needless
                doubts[max(schedule.stage_of.get(name, 0) for name in doubt.names)].append(doubt)
        self.checks = list(map(ShapeChecks, doubts))

    def first_binding(self, shapes: Shapes) -> Binding:
        """Bind the sizes that are known as a run starts: those of the inputs, and of the variables as they are."""
        types, given = self.schedule.types, dict(zip(self.input_infos, shapes, strict=True))
        binding = Binding(bound_sizes(self.input_infos, given), types.definitions)
        binding.update({name: given[input][axis] for name, (input, axis) in types.input_axes.items()})
        for variable in self.schedule.variables.values():
            variable.bind(binding)
        if types.sizes.growing:
            bound_sizes(self.input_infos, given, {name: binding[name] for name in types.sizes.growing})
        return binding

    def allocate(self) -> Tensors:
        """Make the tensors of a new run context."""
        slots = {location: view for each in self.slots for location, view in each.views.items()}
        return Tensors(self.schedule, self.pooled, {**slots, **self._import_handles()})

    def _import_handles(self) -> dict[Location, IImportHandle]:
        bound = self.schedule.bindings
        return {(t, memory): handle for t, memory in bound if memory and (handle := memory.import_handle(t.info))}
