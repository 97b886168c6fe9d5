"""A layer whose type is not known here, kept whole so that it can be inspected, cut away or saved again."""

from collections.abc import Iterable, Sequence

import attrs

from netwright.core import BaseDescriptor, ConstTensor, INetwork, Operand, OutputSlot, TensorInfo, layer_type, require
from netwright.layers.building import apply_many, builder

__all__ = ["StandInDescriptor", "stand_in"]


@layer_type("StandIn")
class StandInDescriptor(BaseDescriptor):
    """A placeholder with declared output types. No stock backend runs it."""

    operator: str
    """The name of the type that it stands in for."""
    outputs: tuple[TensorInfo, ...] = attrs.field(repr=False)
    source_format: str = ""
    """The suffix of the format that `operator` and `parameters` belong to, such as ".nw"."""
    parameters: str = "{}"
    """The operator's parameters as JSON text, which refers to `tensors` and `networks` by position."""
    tensors: tuple[ConstTensor, ...] = ()
    networks: tuple[INetwork, ...] = attrs.field(default=(), repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "outputs", tuple(info.without_elements() for info in self.outputs))

    def output_names(self) -> tuple[str, ...]:
        return tuple(f"output_{index}" for index in range(len(self.outputs)))

    def infer(self, *inputs: TensorInfo | None) -> tuple[TensorInfo, ...]:
        return self.outputs


@builder
def stand_in(
    inputs: Sequence[Operand | None], operator: str, outputs: Iterable[TensorInfo], *, name: str | None = None
) -> tuple[OutputSlot, ...]:
    """Hold the place of an operator that gives tensors of the types `outputs`."""
    require(isinstance(inputs, list | tuple), "give the inputs as a list: stand_in([x], ...)")
    descriptor = StandInDescriptor(operator=operator, outputs=outputs)  # type: ignore[arg-type]
    return apply_many(descriptor, *inputs, name=name)
