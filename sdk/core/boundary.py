"""Where data enters and leaves a network: the Input, Output and Constant layers."""

from collections.abc import Sequence

from netwright.core.data_type import Array
from netwright.core.descriptor import BaseDescriptor, layer_type
from netwright.core.errors import InvalidArgumentError
from netwright.core.handles import ConstTensorHandle, ITensorHandle
from netwright.core.queue_descriptor import QueueDescriptorWithParameters
from netwright.core.tensor import ConstTensor, TensorInfo


@layer_type()
class BindingDescriptor(BaseDescriptor):
    """Inputs and outputs each number their own binding ids."""

    binding_id: int


@layer_type("Input")
class InputDescriptor(BindingDescriptor):
    """A tensor that the caller provides."""

    info: TensorInfo
    default: ConstTensor | None = None
    """Its value in a run that gives none."""

    def infer(self) -> TensorInfo:
        if self.default is not None and self.default.info.conflicts_with(self.info):
            raise InvalidArgumentError(
                f"it is {self.info}, but its default is {self.default.info}; change or drop that"
            )
        return self.info


@layer_type("Output")
class OutputDescriptor(BindingDescriptor):
    """A tensor that the caller receives."""

    reads_undeclared = True

    def output_names(self) -> tuple[str, ...]:
        return ()

    def infer(self, input: TensorInfo) -> tuple[()]:
        return ()


@layer_type("Constant")
class ConstantDescriptor(BaseDescriptor):
    """Read-only data, such as weights."""

    tensor: ConstTensor

    @property
    def value(self) -> Array:
        return self.tensor.array

    def infer(self) -> TensorInfo:
        return self.tensor.info

    def create_queue_descriptor(
        self, inputs: Sequence[ITensorHandle | None], outputs: Sequence[ITensorHandle]
    ) -> "ConstantQueueDescriptor":
        return ConstantQueueDescriptor(inputs, outputs, self)


class ConstantQueueDescriptor(QueueDescriptorWithParameters[ConstantDescriptor]):
    @property
    def layer_output(self) -> ConstTensorHandle:
        """The data on the host, which the workload puts wherever its consumers read."""
        return ConstTensorHandle(self.parameters.tensor)
