"""Values that carry over from one run to the next. They belong to the compiled model, never to a layer."""

from netwright.core import (
    BaseDescriptor,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    TensorInfo,
    Trait,
    layer_type,
)
from netwright.layers.builders import apply, apply_many, builder

__all__ = ["ReadStateDescriptor", "WriteStateDescriptor", "read_state", "write_state"]


@layer_type()
class VariableDescriptor(BaseDescriptor):
    """A layer that reads or writes the variable of this name."""

    family = Family.CONTROL
    traits = Trait.STATEFUL

    variable: str


@layer_type("ReadState")
class ReadStateDescriptor(VariableDescriptor):
    """The value of `variable` as the run begins: `initial` on the first run, and after `model.reset_state()`."""

    def infer(self, initial: TensorInfo) -> TensorInfo:
        return initial


@builder
def read_state(initial: OutputSlot, variable: str, *, name: str | None = None) -> OutputSlot:
    """What the previous run wrote to `variable`, or else `initial`, such as `network.add_constant(zeros)`."""
    return apply(ReadStateDescriptor(variable=variable), initial, name=name)


@layer_type("WriteState")
class WriteStateDescriptor(VariableDescriptor):
    """Sets what the next run reads from `variable`. `state` is what this run read, and fixes the type."""

    def output_names(self) -> tuple[str, ...]:
        return ()

    def infer(self, state: TensorInfo, value: TensorInfo) -> tuple[()]:
        if state.conflicts_with(value):
            raise InvalidArgumentError(f"the variable {self.variable!r} is {state}, but is given {value}; convert it")
        return ()


@builder
def write_state(state: OutputSlot, value: Operand, *, name: str | None = None) -> None:
    """Make `value` the next run's `state`, which is a result of `read_state`."""
    read = state.layer.descriptor if isinstance(state, OutputSlot) else None
    if not isinstance(read, ReadStateDescriptor):
        raise InvalidArgumentError("`state` must be the slot that `read_state` returned")
    apply_many(WriteStateDescriptor(variable=read.variable), state, value, name=name)
