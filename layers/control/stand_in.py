"""Declares StandIn, which keeps an unknown operator whole so that it can be inspected, saved, cut or implemented."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import attrs

from netwright.core import BaseDescriptor, ConstTensor, INetwork, Operand, OutputSlot, TensorInfo, layer_type, require
from netwright.core.graph.traversal import with_bodies
from netwright.layers.builders import apply_many, builder

__all__ = ["StandInDescriptor", "custom_operator", "stand_in"]

Implementation = Callable[..., OutputSlot | Sequence[OutputSlot]]
F = TypeVar("F", bound=Implementation)

AWAITS_TYPES = "the type of an input is not declared"
"""The refusal of an operator that a reader knows, but that follows one whose results have no type."""

Rereader = Callable[["StandInDescriptor", Sequence[OutputSlot | None]], Sequence[OutputSlot | None] | None]
"""Reads a StandIn's operator again, for these inputs. If it still has no layers, it adds none and returns None."""

rereaders: dict[str, Rereader] = {}
"""By the suffix of the format. `netwright.formats` fills it."""
_implementations: dict[str, Implementation] = {}


def custom_operator(operator: str) -> Callable[[F], F]:
    """Implement an operator that Netwright lacks, by decorating a function that builds it from layers.

    The function is called as `function(*input_slots, **attributes)`: by readers in place of making a StandIn, and by
    `compile` for StandIns that are there already. For NumPy code, have it apply a layer type of your own.

    Args:
        operator: The operator's name in the file, such as "com.acme.Foo".
    """
    require(isinstance(operator, str), 'custom_operator takes a name: write @custom_operator("com.acme.Foo")')

    def register(function: F) -> F:
        _implementations[operator] = function
        return function

    return register


def operator_implementation(operator: str) -> Implementation | None:
    """The function that `custom_operator` has registered for `operator`, if there is one."""
    return _implementations.get(operator)


def count_stand_ins(network: INetwork) -> int:
    """Count the StandIns in a network and in its bodies."""
    return sum(isinstance(layer.descriptor, StandInDescriptor) for layer in with_bodies(network.layers))


@layer_type("StandIn")
class StandInDescriptor(BaseDescriptor):
    """A placeholder with declared output types. It runs only if `custom_operator` implements it.

    One that only lacks the type or a size of an input becomes its layers when an edit supplies that.
    """

    reads_undeclared = True
    is_placeholder = True

    operator: str
    """The name of the type that it stands in for."""
    outputs: tuple[TensorInfo, ...] = attrs.field(repr=False)
    """The types of its outputs."""
    source_format: str = ""
    """The suffix of the format that `operator` and `parameters` belong to, such as ".nw"."""
    parameters: str = attrs.field(default="{}", repr=False)
    """All that the reader kept, as JSON text that refers to `tensors` and `networks` by position."""
    tensors: tuple[ConstTensor, ...] = ()
    """The arrays among the operator's attributes."""
    networks: tuple[INetwork, ...] = attrs.field(default=(), repr=False)
    """The bodies among the operator's attributes."""

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "outputs", tuple(info.without_elements() for info in self.outputs))

    @property
    def attributes(self) -> dict[str, Any]:
        """The operator's own parameters: numbers, strings, arrays, networks and lists of them."""
        kept = json.loads(self.parameters)
        stated = kept if self.source_format == ".nw" else kept.get("attributes", {})
        return {name: self._decoded(value) for name, value in stated.items()}

    @property
    def refusal(self) -> str:
        """Why the reader made no layers of it, if it said."""
        return "" if self.source_format == ".nw" else str(json.loads(self.parameters).get("refusal", ""))

    def output_names(self) -> tuple[str, ...]:
        return tuple(f"output_{index}" for index in range(len(self.outputs)))

    def infer(self, *inputs: TensorInfo | None) -> tuple[TensorInfo, ...]:
        return self.outputs

    def expand(self, *inputs: OutputSlot | None) -> OutputSlot | Sequence[OutputSlot] | None:
        results = [each for each in (self.resolve_placeholder(*inputs) or ())[: len(self.outputs)] if each is not None]
        return results if results and len(results) == len(self.outputs) else self.implemented(*inputs)

    def implemented(self, *inputs: OutputSlot | None) -> OutputSlot | Sequence[OutputSlot] | None:
        """The results of the function that `custom_operator` has registered, if there is one."""
        function = operator_implementation(self.operator)
        if function is None or not all(slot.info.is_declared for slot in inputs if slot is not None):
            return None
        return function(*inputs, **self.attributes)

    def resolve_placeholder(self, *inputs: OutputSlot | None) -> Sequence[OutputSlot | None] | None:
        reread = rereaders.get(self.source_format)
        return reread(self, inputs) if reread and any(each is not None for each in inputs) else None

    def _decoded(self, value: Any) -> Any:
        match value:
            case {"tensor": int(position)}:
                return self.tensors[position].array
            case {"network": int(position)}:
                return self.networks[position]
            case list():
                return list(map(self._decoded, value))
        return value


@builder
def stand_in(
    inputs: Sequence[Operand | None], operator: str, outputs: Iterable[TensorInfo], *, name: str | None = None
) -> tuple[OutputSlot, ...]:
    """Hold the place of an operator that `custom_operator` implements later, and return its outputs as a tuple.

    Args:
        inputs: A list of the operator's inputs, with None for one that is left out.
        operator: Its name, such as "com.acme.Foo".
        outputs: A `TensorInfo` for each of its outputs.
    """
    require(isinstance(inputs, list | tuple), "give the inputs as a list: stand_in([x], ...)")
    descriptor = StandInDescriptor(operator=operator, outputs=outputs)  # type: ignore[arg-type]
    return apply_many(descriptor, *inputs, name=name)
