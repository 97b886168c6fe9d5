"""Runs the layers that read and write variables. The plan puts their tensors in the variable's own memory."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.core import Dim, Layer, UnsupportedError, dims
from netwright.core.runtime.state import is_fresh

_ONLY_IN_A_MODEL = "state lives in a compiled model; use `compile`"


@cpu_workload(L.ReadStateDescriptor)
class CpuReadStateWorkload(AnySizeWorkload[L.ReadStateDescriptor]):
    """Copies the initial value in a run that starts from it. In any other, the value is there already."""

    only_float32 = False

    @property
    def condition(self) -> Dim:
        if (unbound := self.data.unbound) is None:
            raise UnsupportedError(_ONLY_IN_A_MODEL)
        name = is_fresh(self.parameters.variable)
        return unbound.binding[name] if self.binding is None else dims.as_dim(name)

    def calls(self) -> Iterable[Call]:
        return copies(self.output, self.view(self.handle(0)), self.target.lanes)


@cpu_workload(L.WriteStateDescriptor)
class CpuWriteStateWorkload(AnySizeWorkload[L.WriteStateDescriptor]):
    """Launches nothing, since the value was computed where the next run reads it."""

    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        state, descriptor = layer.source(), layer.descriptor
        assert isinstance(descriptor, L.WriteStateDescriptor)
        read = state.layer.descriptor
        if not isinstance(read, L.ReadStateDescriptor) or read.variable != descriptor.variable:
            return "its `state` does not come straight from the layer that reads the variable"
        writers = [
            slot for slot in state.consumers if type(slot.layer.descriptor) is type(descriptor) and not slot.index
        ]
        return "its variable is written twice" if len(writers) > 1 else None

    @property
    def condition(self) -> Dim:
        if self.data.unbound is None:
            raise UnsupportedError(_ONLY_IN_A_MODEL)
        return 0

    def calls(self) -> Iterable[Call]:
        return ()
