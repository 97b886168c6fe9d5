"""The Input, Output and Constant layers, where data enters and leaves a network."""

from typing import Self

from netwright.core.errors import InvalidArgumentError
from netwright.core.graph.descriptor import BaseDescriptor, layer_type
from netwright.core.types.data_type import Array
from netwright.core.types.dims import Dim
from netwright.core.types.tensor import ConstTensor, TensorInfo


class DimensionSource:
    """A descriptor that may bring a named dimension into a network, as an input does. A variable that grows is one."""

    @property
    def dimension(self) -> str | None:
        """The name whose size the layer gives as a run begins, if any."""
        raise NotImplementedError

    def with_dimension(self, size: Dim) -> Self:
        """Return a copy in which `dimension` has become `size`."""
        raise NotImplementedError


@layer_type()
class BindingDescriptor(BaseDescriptor):
    """The base of Input and Output layers. The inputs and the outputs each number their own binding ids."""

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
        """The data, as a read-only array."""
        return self.tensor.array

    def infer(self) -> TensorInfo:
        return self.tensor.info
