"""Declares the layers that carry values from one run to the next. A compiled model holds them, never a layer."""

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
    """The name under which `model.state` has the value."""


@layer_type("ReadState")
class ReadStateDescriptor(VariableDescriptor):
    """The value of `variable` as the run begins: `initial` on the first run, and after `model.reset_state()`."""

    def infer(self, initial: TensorInfo) -> TensorInfo:
        return initial


@builder
def read_state(initial: OutputSlot, variable: str, *, name: str | None = None) -> OutputSlot:
    """Read what the previous run wrote to a variable.

    Args:
        initial: A slot with the value for the first run and for after `model.reset_state()`, such as
            `network.add_constant(zeros)`. It fixes the variable's type.
        variable: The variable's name.

    Example:
        >>> network = nw.INetwork()
        >>> before = L.read_state(network.add_constant(np.float32(0)), "total")
        >>> total = before + network.add_input("x", nw.TensorInfo(()))
        >>> L.write_state(before, total)
        >>> _ = network.add_output("y", total)
        >>> model = nw.compile(network, ["CpuRef"])
        >>> [model.run({"x": np.float32(2)})["y"].item() for _ in range(3)]
        [2.0, 4.0, 6.0]
    """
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
    """Set what the next run reads from a variable. The layer has no output.

    Args:
        state: The slot that `read_state` returned for the variable.
        value: The new value, of the same type and shape.
    """
    read = state.layer.descriptor if isinstance(state, OutputSlot) else None
    if not isinstance(read, ReadStateDescriptor):
        raise InvalidArgumentError("`state` must be the slot that `read_state` returned")
    apply_many(WriteStateDescriptor(variable=read.variable), state, value, name=name)
