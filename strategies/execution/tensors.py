"""Holds the tensors of one run context: handles for those whose places are fixed, and views for the others."""

from collections.abc import Mapping, Sequence

from netwright.core import ExecutionError, IMemory, ITensorHandle, Shape
from netwright.core.runtime.binding import Binding, VaryingTensorHandle
from netwright.core.runtime.handles import DynamicTensorHandle, PassthroughTensorHandle
from netwright.core.runtime.views import Span, View
from netwright.strategies.execution.schedule import Schedule
from netwright.strategies.execution.steps import Location


class Tensors:
    """Allocates the arenas of fixed size, and finds every location in them or in a slot.

    Args:
        schedule: The locations.
        pooled: For each memory, the size of its arena and the locations that lie there.
        held: The locations that have a handle or a slot already.
    """

    def __init__(
        self,
        schedule: Schedule,
        pooled: Mapping[IMemory, tuple[int, Sequence[Location]]],
        held: Mapping[Location, ITensorHandle | View],
    ) -> None:
        self._types = types = schedule.types
        self.callers = {tensor: PassthroughTensorHandle(tensor.info) for tensor, _ in schedule.bindings}
        self._held: dict[Location, ITensorHandle | View] = {**schedule.constants, **schedule.views, **held}
        self._held |= {(tensor, None): handle for tensor, handle in self.callers.items()}
        self._held |= {
            each: DynamicTensorHandle(each[0].info) for each in schedule.blocks if each[0] in schedule.dynamic
        }
        for memory, (size, locations) in pooled.items():
            tensors = [(types[each[0]], schedule.blocks[each].offset) for each in locations]
            try:
                self._held.update(zip(locations, memory.allocate(size, tensors), strict=True))
            except (MemoryError, ValueError) as error:
                raise ExecutionError(
                    f"the {size:,} bytes for these shapes cannot be had; use smaller inputs"
                ) from error
        for part, whole, origin in schedule.aliasing.parts():
            self._held[part] = self._part(part, self._held[whole], origin)

    def varies(self, location: Location) -> bool:
        """Whether a location's shape or place depends on the binding."""
        return isinstance(self._held[location], View)

    def handle(self, location: Location, binding: Binding) -> ITensorHandle:
        """The handle of a location, as it is under `binding`."""
        held = self._held[location]
        return VaryingTensorHandle(self._types[location[0]], held, binding) if isinstance(held, View) else held

    def _part(self, part: Location, whole: ITensorHandle | View, origin: Shape | None) -> ITensorHandle | View:
        info, starts = self._types[part[0]], [start for start in origin or () if isinstance(start, int)]
        if isinstance(whole, ITensorHandle) and info.is_static and len(starts) == len(origin or ()):
            return whole.decorated(info) if origin is None else whole.sub_tensor(info, starts)
        view = whole if isinstance(whole, View) else View.of(whole.map())
        if origin is None:
            return view.reshape(info.shape, info.data_type.numpy)
        return view.window(list(map(Span, map(self._types.short, origin), info.shape)))
