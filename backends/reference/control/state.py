"""Reads and writes the variables that a compiled model keeps between runs."""

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, InvalidArgumentError, IWorkloadFactory, TensorInfo, UnsupportedError
from netwright.core.runtime.state import State
from netwright.layers import ReadStateDescriptor, WriteStateDescriptor


@ref_workload(ReadStateDescriptor)
class RefReadStateWorkload(RefWorkload[ReadStateDescriptor]):
    def compute_stored(self, initial: Array) -> Array:
        stored = _state_of(self.factory).read(self.parameters.variable)
        value = initial if stored is None else stored
        held, needed = TensorInfo(value.shape, value.dtype), TensorInfo(self.output_infos[0].shape, initial.dtype)
        if held.conflicts_with(needed):
            remedy = "call `model.reset_state()` first"
            if size := self.parameters.growing_size:
                remedy = f"give inputs that fit its {size!r} and its other sizes, or {remedy}"
            raise InvalidArgumentError(
                f"the variable {self.parameters.variable!r} holds {held}{' from the last run' * (stored is not None)}, "
                f"but this run needs {needed}; {remedy}"
            )
        return value


@ref_workload(WriteStateDescriptor)
class RefWriteStateWorkload(RefWorkload[WriteStateDescriptor]):
    def compute_stored(self, state: Array, value: Array) -> tuple[()]:
        _state_of(self.factory).write(self.parameters.variable, value)
        return ()


def _state_of(factory: IWorkloadFactory | None) -> State:
    if factory is None:
        raise UnsupportedError("state lives in a compiled model; use `compile`")
    return factory.options.state
