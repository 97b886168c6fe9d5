"""Queue descriptors: the tensor handles and the parameters that a workload is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from netwright.core.errors import InvalidArgumentError, require
from netwright.core.graph.boundary import ConstantDescriptor
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.runtime.binding import Unbound
from netwright.core.runtime.handles import ConstTensorHandle, ITensorHandle

D_co = TypeVar("D_co", bound=BaseDescriptor, covariant=True)
_classes: dict[type[BaseDescriptor], type[QueueDescriptorWithParameters[Any]]] = {}


class QueueDescriptor:
    """The handles of one workload.

    Args:
        inputs: One for each input slot, or None for an optional one that is not connected.
        outputs: One for each output slot.
    """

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
    """The handles of one workload, with the layer's descriptor, whose shape rule they must obey.

    Args:
        inputs: As for `QueueDescriptor`.
        outputs: Likewise.
        parameters: The layer's descriptor.
    """

    unbound: Unbound | None = None
    """The layer as it is at every size, if the plan has named sizes for it."""

    def __init_subclass__(cls, describes: type[BaseDescriptor] | None = None) -> None:
        """A subclass that `describes` a descriptor class is what the workloads of those layers are given."""
        super().__init_subclass__()
        if describes:
            _classes[describes] = cls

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


class ConstantQueueDescriptor(QueueDescriptorWithParameters[ConstantDescriptor], describes=ConstantDescriptor):
    """What the workload of a Constant layer is given."""

    @property
    def layer_output(self) -> ConstTensorHandle:
        """The data on the host, which the workload puts wherever its consumers read."""
        return ConstTensorHandle(self.parameters.tensor)


def create_queue_descriptor(
    parameters: BaseDescriptor, inputs: Sequence[ITensorHandle | None], outputs: Sequence[ITensorHandle]
) -> QueueDescriptorWithParameters[Any]:
    """Join a layer's parameters and handles in the class of queue descriptor that its workloads expect."""
    return _classes.get(type(parameters), QueueDescriptorWithParameters)(inputs, outputs, parameters)
