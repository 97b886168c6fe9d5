"""Defines what a converter sees of a TFLite operator, and the decorator `converts` that registers a converter."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import OutputSlot, Quantization, Requantization, TensorInfo, require
from netwright.formats.common.conversion import Refusal, Registry
from netwright.formats.common.limits import numbers_in
from netwright.formats.common.node import BaseNode, numbers_or_slot
from netwright.formats.tflite.reading.scope import Resource, Scope, Value
from netwright.formats.tflite.rounding import rounding_for
from netwright.formats.tflite.schema import ACTIVATIONS, CLAMPS, Operator, Tensor
from netwright.formats.tflite.tensors import info_of, quantization_of

T = TypeVar("T")


class Node(BaseNode):
    """Gives a converter the options, inputs and outputs of an operator.

    A variable tensor reads as its present value.
    """

    def __init__(self, operator: Operator, scope: Scope) -> None:
        super().__init__(operator.name, len(operator.inputs), scope.network)
        self.operator, self.scope, self.name = operator, scope, operator.name
        self.values = [scope.value(t) if t and t not in operator.unfilled else None for t in operator.inputs]
        self.written: dict[Tensor, OutputSlot] = {}

    def await_size(self, place: str) -> NoReturn:
        """Give up until an edit fixes a size, which `place` describes."""
        raise Refusal(f"{self.name} needs a fixed size for {place}: give it with `shapes=` or `fix_dimension`")

    # Options

    def option(self, name: str, default: Any = 0) -> Any:
        """Return a field of the builtin options. LiteRT takes zeros if the operator has none."""
        return self.operator.options.get(name, default)

    def choice(self, name: str, members: Sequence[T]) -> T:
        """Return the member that an enumerated option selects. Any other value is refused."""
        number: int = self.option(name)
        return members[number] if 0 <= number < len(members) else self.refuse(f"{name}={number}")

    # Inputs

    def optional(self, index: int) -> OutputSlot | None:
        value = self.values[index] if index < len(self.values) else None
        if isinstance(value, Resource):
            self.refuse("a resource for an input")
        return value

    def parameter(self, index: int) -> Any:
        """Return the numbers of an input as a flat tuple, or its slot if the graph computes them."""
        return numbers_or_slot(self.input(index))

    def fixed(self, index: int, meaning: str) -> tuple[Any, ...]:
        """Return a `parameter` that no layer takes as an input. It is refused if it is known only while running."""
        tensor = constant_value(self.input(index)) or self.refuse(f"{meaning} computed while running")
        return numbers_in(tensor.array)

    def scalar(self, index: int) -> OutputSlot:
        """Return an input of one element as a scalar. Files also have it as a vector."""
        slot = self.input(index)
        return L.reshape(slot, ()) if slot.info.rank else slot

    def size(self, slot: OutputSlot, axis: int) -> int:
        """Return the size of an axis, which is refused if it varies."""
        size = slot.info.shape[axis]
        return size if isinstance(size, int) else self.await_size(f"axis {axis} of {slot.name!r}")

    def bias(self, index: int, input: OutputSlot, weights: OutputSlot) -> OutputSlot | None:
        """Return a bias in steps of the input's scale times the weights'.

        Kernels assume that, whatever the file states.
        """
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
        """Return the type that the file states for an output, at its stored shape."""
        require(index < len(self.operator.outputs), f"it lacks output {index}")
        return info_of(self.operator.outputs[index])

    def requantization(self, input: OutputSlot | None = None) -> Requantization | None:
        """Return how the output is quantized and rounded, if `input` (by default, the first) is quantized."""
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

    def alike(self, slots: Sequence[OutputSlot]) -> list[OutputSlot]:
        """Put the stored values of each slot under the output's quantization, for a kernel that does not rescale."""
        return [self.scope.relabelled(slot, self.declared_output().quantization) for slot in slots]

    def as_declared(self, slot: OutputSlot, index: int = 0) -> OutputSlot:
        """Cast indices or sizes to the data type of that output."""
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


Converter: TypeAlias = Callable[[Node], Value | Sequence[Value]]
"""Adds the layers for a node, and returns its output or a sequence of them."""

registry: Registry[str, Converter] = Registry()
converts = registry.converts
