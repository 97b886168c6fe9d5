"""Reads and writes the variables that a compiled model keeps between runs."""

from numpy.typing import DTypeLike

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, InvalidArgumentError, IWorkloadFactory, Shape, TensorInfo, UnsupportedError
from netwright.core.runtime.state import State
from netwright.layers import ReadStateDescriptor, WriteStateDescriptor


def misfit(read: ReadStateDescriptor, shape: Shape, dtype: DTypeLike, wanted: TensorInfo, is_fresh: bool) -> str | None:
    """Say why a variable's value, of this shape and type, cannot be what a run reads. None if it can."""
    held, needed = TensorInfo(shape, dtype), TensorInfo(wanted.shape, wanted.data_type)
    if not held.conflicts_with(needed):
        return None
    remedy = "call `model.reset_state()` first"
    if read.growing_size:
        remedy = f"give inputs that fit its {read.growing_size!r} and its other sizes, or {remedy}"
    origin = "" if is_fresh else " from the last run"
    return f"the variable {read.variable!r} holds {held}{origin}, but this run needs {needed}; {remedy}"


@ref_workload(ReadStateDescriptor)
class RefReadStateWorkload(RefWorkload[ReadStateDescriptor]):
    def compute_stored(self, initial: Array) -> Array:
        stored = _state_of(self.factory).read(self.parameters.variable)
        value = initial if stored is None else stored
        if reason := misfit(self.parameters, value.shape, value.dtype, self.output_infos[0], stored is None):
            raise InvalidArgumentError(reason)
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
