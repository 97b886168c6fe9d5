"""One operator of a file, as a converter sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import Array, ConstTensor, OutputSlot, Quantization, Requantization, TensorInfo, require
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.limits import numbers_in
from netwright.formats.tflite.rounding import rounding_for
from netwright.formats.tflite.schema import ACTIVATIONS, CLAMPS, Operator, Tensor
from netwright.formats.tflite.tensors import info_of, quantization_of

if TYPE_CHECKING:
    from netwright.formats.tflite.reading.scope import Scope

T = TypeVar("T")


@attrs.frozen
class Resource:
    """The handle of a resource variable, which is resolved while reading and needs no tensor."""

    name: str


Value: TypeAlias = OutputSlot | Resource


class Node:
    """Options, inputs and context of an operator. A variable tensor reads as its present value."""

    def __init__(self, operator: Operator, scope: Scope) -> None:
        self.operator, self.scope, self.name = operator, scope, operator.name
        self.values = [scope.value(t) if t and t not in operator.unfilled else None for t in operator.inputs]
        self.written: dict[Tensor, OutputSlot] = {}

    def refuse(self, variant: str) -> NoReturn:
        """Give up on a variant that we lack, named so as to follow "Netwright lacks CONV_2D with"."""
        raise Refusal(f"Netwright lacks {self.name} with {variant}")

    def await_size(self, place: str) -> NoReturn:
        raise Refusal(f"{self.name} needs a fixed size for {place}: give it with `shapes=` or `fix_dimension`")

    # Options

    def option(self, name: str, default: Any = 0) -> Any:
        """A field of the builtin options. LiteRT takes zeros if the operator has none."""
        return self.operator.options.get(name, default)

    def choice(self, name: str, members: Sequence[T]) -> T:
        """The member that an enumerated option selects. Any other value is refused."""
        number: int = self.option(name)
        return members[number] if 0 <= number < len(members) else self.refuse(f"{name}={number}")

    # Inputs

    @property
    def inputs(self) -> list[OutputSlot]:
        """Every input, for an operator that has no optional ones."""
        return [self.input(index) for index in range(len(self.values))]

    def input(self, index: int = 0) -> OutputSlot:
        slot = self.optional(index)
        require(slot is not None, f"it lacks input {index}")
        assert slot is not None
        return slot

    def optional(self, index: int) -> OutputSlot | None:
        value = self.values[index] if index < len(self.values) else None
        if isinstance(value, Resource):
            self.refuse("a resource for an input")
        return value

    def constant(self, index: int) -> Array | None:
        """An input's values; None if it is left out or depends on the values of the network's inputs."""
        slot = self.optional(index)
        tensor = None if slot is None else constant_value(slot)
        return None if tensor is None else tensor.array

    def parameter(self, index: int) -> Any:
        """The numbers of an input as a flat tuple, or its slot if the graph computes them."""
        slot = self.input(index)
        # Values that inference follows stay computed, so that they also follow a change of the input's shape.
        if slot.layer.computes and slot.info.elements is not None:
            return slot
        values = self.constant(index)
        return slot if values is None else numbers_in(values)

    def fixed(self, index: int, meaning: str) -> tuple[Any, ...]:
        """A `parameter` that no layer takes as an input. It is refused if it is known only while running."""
        tensor = constant_value(self.input(index)) or self.refuse(f"{meaning} computed while running")
        return numbers_in(tensor.array)

    def scalar(self, index: int) -> OutputSlot:
        """An input of one element, which converters also write as a vector."""
        slot = self.input(index)
        return L.reshape(slot, ()) if slot.info.rank else slot

    def size(self, slot: OutputSlot, axis: int) -> int:
        """The size of an axis, which is refused if it varies."""
        size = slot.info.shape[axis]
        return size if isinstance(size, int) else self.await_size(f"axis {axis} of {slot.name!r}")

    def bias(self, index: int, input: OutputSlot, weights: OutputSlot) -> OutputSlot | None:
        """A bias in steps of the input's scale times the weights'. Kernels assume that, whatever the file states."""
        bias, first, second = self.optional(index), input.info.quantization, weights.info.quantization
        if bias is None or bias.info.size == 0:
            return None
        if bias.info.rank != 1:
            bias = L.reshape(bias, -1)
        if first is None or second is None:
            return bias
        scales = np.maximum(first.scale * np.array(second.scales), np.finfo(np.float32).smallest_subnormal)
        return self.scope.relabelled(bias, Quantization(scales, axis=None if second.axis is None else 0))

    # Outputs

    def declared_output(self, index: int = 0) -> TensorInfo:
        """The type that the file states for an output, at its stored shape."""
        require(index < len(self.operator.outputs), f"it lacks output {index}")
        return info_of(self.operator.outputs[index])

    @property
    def intermediates(self) -> list[Tensor]:
        """The tensors that state the quantization of inner results; see `tensors.quantization_of`."""
        return self.operator.intermediates

    def requantization(self, input: OutputSlot | None = None) -> Requantization | None:
        """How the output is quantized and rounded, if `input` (by default, the first) is quantized."""
        given, output = (self.input() if input is None else input).info, self.declared_output()
        if given.quantization is None:
            return None
        if not output.data_type.is_integer or not (quantization := quantization_of(self.operator.outputs[0])):
            self.refuse(f"a quantized input and an output of plain {output.data_type}")
        return Requantization(quantization, output.data_type, rounding_for(self.name, given.data_type))

    def write_variable(self, index: int, value: OutputSlot) -> None:
        """Update the variable tensor at that input, for later operators and for the next run."""
        tensor = self.operator.inputs[index]
        require(tensor and tensor.is_variable, f"input {index} must be a variable tensor")
        assert tensor
        self.written[tensor] = value

    # Building

    def add_constant(self, value: ConstTensor | ArrayLike) -> OutputSlot:
        return self.scope.network.add_constant(value)

    def alike(self, slots: Sequence[OutputSlot]) -> list[OutputSlot]:
        """The stored values under the output's quantization, for a kernel that does not rescale."""
        return [self.scope.relabelled(slot, self.declared_output().quantization) for slot in slots]

    def as_declared(self, slot: OutputSlot, index: int = 0) -> OutputSlot:
        """Indices or sizes in the data type of that output."""
        data_type = self.declared_output(index).data_type
        return slot if slot.info.data_type == data_type else L.cast(slot, data_type)

    def activated(self, slot: OutputSlot) -> OutputSlot:
        """Apply the fused activation, as a layer of its own that keeps any quantization."""
        function = self.choice("fused_activation_function", ACTIVATIONS)
        if function == "NONE":
            return slot
        if function == "TANH":
            # The schema defines it, though LiteRT's CPU kernels skip it or fail.
            return L.tanh(slot) if slot.info.data_type.is_float else self.refuse("a fused TANH on integers")
        if slot.info.data_type.is_integer and slot.info.quantization is None:
            low, high = CLAMPS.get(function, (0, slot.info.data_type.integer_range[1]))
            return L.minimum(L.maximum(slot, int(low)), int(high))
        return L.relu(slot) if function == "RELU" else L.bounded_relu(slot, *CLAMPS[function])
