"""Reads and writes the variables that a compiled model keeps between runs."""

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, InvalidArgumentError, IWorkloadFactory, UnsupportedError
from netwright.core.runtime.state import State
from netwright.layers import ReadStateDescriptor, WriteStateDescriptor


@ref_workload(ReadStateDescriptor)
class RefReadStateWorkload(RefWorkload[ReadStateDescriptor]):
    def compute_stored(self, initial: Array) -> Array:
        value = _state_of(self.factory).read(self.parameters.variable)
        if value is not None and (value.shape, value.dtype) != (initial.shape, initial.dtype):
            raise InvalidArgumentError(
                f"the variable {self.parameters.variable!r} holds {value.dtype}{list(value.shape)} from the last run, "
                f"but this one needs {initial.dtype}{list(initial.shape)}; call `model.reset_state()` first"
            )
        return initial if value is None else value


@ref_workload(WriteStateDescriptor)
class RefWriteStateWorkload(RefWorkload[WriteStateDescriptor]):
    def compute_stored(self, state: Array, value: Array) -> tuple[()]:
        _state_of(self.factory).write(self.parameters.variable, value)
        return ()


def _state_of(factory: IWorkloadFactory | None) -> State:
    if factory is None:
        raise UnsupportedError("state lives in a compiled model; use `compile`")
    return factory.options.state
