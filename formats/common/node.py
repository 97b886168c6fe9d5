"""Defines what the converters of ONNX and of TFLite can both ask of the operator that they convert."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from netwright.backends.reference.evaluation import constant_value
from netwright.core import Array, ConstTensor, INetwork, InvalidArgumentError, OutputSlot
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.limits import numbers_in


class BaseNode(ABC):
    """An operator in a file, whose inputs are already slots of the network that its layers go into."""

    def __init__(self, operator_name: str, input_count: int, network: INetwork) -> None:
        self._operator_name, self.input_count, self.network = operator_name, input_count, network

    @abstractmethod
    def optional(self, index: int) -> OutputSlot | None:
        """Return an input, or None if it is left out."""

    def input(self, index: int = 0) -> OutputSlot:
        """Return an input that the operator must have."""
        if (slot := self.optional(index)) is None:
            raise InvalidArgumentError(f"it lacks input {index}")
        return slot

    @property
    def inputs(self) -> list[OutputSlot]:
        """Every input, for an operator that has no optional ones."""
        return [self.input(index) for index in range(self.input_count)]

    @property
    def sources(self) -> list[OutputSlot | None]:
        """Every input, with None for those that are left out."""
        return [self.optional(index) for index in range(self.input_count)]

    def constant(self, index: int) -> Array | None:
        """Return an input's values, or None if it is left out or depends on the values of the network's inputs."""
        slot = self.optional(index)
        tensor = None if slot is None else constant_value(slot)
        return None if tensor is None else tensor.array

    def add_constant(self, value: ConstTensor | ArrayLike) -> OutputSlot:
        """Add a Constant layer, and return its output."""
        return self.network.add_constant(value)

    def refuse(self, variant: str) -> NoReturn:
        """Give up on a variant that we lack, named so as to follow "Netwright lacks Conv with"."""
        raise Refusal(f"Netwright lacks {self._operator_name} with {variant}")


def numbers_or_slot(slot: OutputSlot) -> tuple[Any, ...] | OutputSlot:
    """Return a tensor's numbers as a flat tuple for a descriptor, or the slot if the graph computes them."""
    # Values that inference follows stay computed, so that they also follow a change of the input's shape.
    if slot.layer.computes and slot.info.elements is not None:
        return slot
    tensor = constant_value(slot)
    return slot if tensor is None else numbers_in(tensor.array)
