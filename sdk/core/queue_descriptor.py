"""What a workload is given: tensor handles, and the layer's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from netwright.core.errors import InvalidArgumentError, require
from netwright.core.handles import ConstTensorHandle, ITensorHandle

if TYPE_CHECKING:
    from netwright.core.descriptor import BaseDescriptor

D_co = TypeVar("D_co", bound="BaseDescriptor", covariant=True)


class QueueDescriptor:
    """The handles of one workload. An optional input that is not connected is None."""

    def __init__(self, inputs: Sequence[ITensorHandle | None], outputs: Sequence[ITensorHandle]) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)

    def validate(self) -> None:
        """Raise a `NetwrightError` if a workload cannot use these handles."""
        require(
            not self.inputs or not any(isinstance(handle, ConstTensorHandle) for handle in self.outputs),
            "an output handle is read-only; give the workload writeable outputs",
        )


class QueueDescriptorWithParameters(QueueDescriptor, Generic[D_co]):
    """Handles with the layer's descriptor, whose rule they must obey."""

    def __init__(
        self, inputs: Sequence[ITensorHandle | None], outputs: Sequence[ITensorHandle], parameters: D_co
    ) -> None:
        absent = (None,) * (len(parameters.input_slots.names) - len(inputs))
        super().__init__((*inputs, *absent), outputs)
        self.parameters = parameters

    def validate(self) -> None:
        super().validate()
        slots = self.parameters.input_slots
        for index, name in enumerate(slots.names_for(len(self.inputs))):
            require(self.inputs[index] or slots.is_optional(index), f"the input {name!r} has no handle")
        expected = self.parameters.output_infos([handle.info if handle else None for handle in self.inputs])
        given = tuple(handle.info for handle in self.outputs)
        if len(given) != len(expected) or any(a.conflicts_with(b) for a, b in zip(given, expected, strict=True)):
            raise InvalidArgumentError(f"the output handles are {list(given)}, but the layer gives {list(expected)}")
