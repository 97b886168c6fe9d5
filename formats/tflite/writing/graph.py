"""Holds the tensors and operators of a subgraph while it is built. It refers to constants' data, and copies none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike

from netwright.core import UNKNOWN, Array, ConstTensor, DataType, INetwork, Layer, OutputSlot, Quantization, TensorInfo
from netwright.core.graph.names import Namespace
from netwright.formats.tflite.annotations import DEBUG_INDEX, STATED_TYPE
from netwright.formats.tflite.memory_plans import Extents
from netwright.formats.tflite.schema import TYPES
from netwright.formats.tflite.writing.registry import emit
from netwright.layers.checks import broadcast_shapes

_TYPE_NUMBERS = {name: number for number, name in TYPES.items()}


@attrs.define(eq=False)
class Tensor:
    """A tensor of the file: a constant, a variable, or one that is fed or computed."""

    info: TensorInfo
    name: str = ""
    """The encoder names a nameless tensor, and numbers a repeated name."""
    data: Array | None = None
    """A constant's values, in any order of strides."""
    is_variable: bool = False
    type: str = ""
    """The schema's name for a type that `info` cannot state, such as RESOURCE or COMPLEX64."""
    stated: Mapping[str, Any] | None = None
    """What the reader kept, if its scales and zero points are to be written as they came."""
    is_packed: bool = False
    """Whether `data` is the bytes of its narrow `type` already."""
    blocks: tuple[Tensor, int] | None = None
    """The scales and the size of its blocks, if its quantization is blockwise."""
    offset: int = -1
    """Its place in the memory plan, if it has one."""
    metadata: Mapping[str, Any] = attrs.Factory(dict)
    """The metadata of the layer that gives it."""

    def restore(self, stated: Mapping[str, Any]) -> Tensor:
        """Take the type, shape and scales that the reader kept for a tensor whose type Netwright lacks."""
        shape = [UNKNOWN if size < 0 else size for size in stated["shape"]]
        self.type, self.info = stated["type"], TensorInfo(shape, DataType.INT32, is_declared=bool(shape))
        self.stated = stated
        return self


Value: TypeAlias = Tensor | OutputSlot | ConstTensor | Array


@attrs.define(eq=False)
class Operator:
    """An operator of the file, with its tensors and options."""

    name: str
    """The name of a builtin operator, or a custom code."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = attrs.Factory(dict)
    """By the schema's field names. An enumeration is its number, a vector a list or an array."""
    options_type: str = ""
    """The table of the options, if it is not the one that the schema has for this operator."""
    intermediates: list[Tensor] = attrs.Factory(list)
    is_custom: bool = False
    custom_options: bytes = b""
    version: int | None = None
    """None for the lowest that has these types and options."""
    layer: Layer | None = None
    """The layer that it was made for."""
    spared: Extents | None = None
    """If it overwrites placed scratch space, the extents that it leaves to tensors."""


def with_scope(layer: Layer) -> dict[str, Any]:
    """Return a layer's metadata with its scope, since the file keeps no layer's name."""
    return layer.metadata | {"scope": layer.scope}


class Graph:
    """One subgraph of the file. Its methods take any `Value` where they need a tensor."""

    def __init__(self, name: str = "", parent: Graph | None = None, *, is_micro: bool = False) -> None:
        """Start a main subgraph, or with a `parent` a further one of the same file."""
        self.name = name
        self.is_micro: bool = parent.is_micro if parent else is_micro
        """Whether the file is for TFLite Micro, so emitters choose among the operators that it has."""
        self.subgraphs: list[Graph] = parent.subgraphs if parent else []
        """All the subgraphs of the file, the main one first."""
        self.index = len(self.subgraphs)
        self.subgraphs.append(self)
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.operators: list[Operator] = []
        self.debug_index: int | None = None
        self.scratch: dict[str, Tensor] = {}
        """The tensors without data that custom operators work in, by what the reader kept of them."""
        self._tensors: dict[OutputSlot, Tensor] = {}
        self._packed: dict[OutputSlot, Tensor] = {}

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors that are in use, in the file's order."""
        used = [tensor for each in self.operators for tensor in (*each.inputs, *each.intermediates, *each.outputs)]
        used += [tensor.blocks[0] for tensor in used if tensor and tensor.blocks]
        return [tensor for tensor in dict.fromkeys([*self.inputs, *used, *self.outputs]) if tensor]

    def tensor_names(self) -> dict[Tensor, str]:
        """Give each tensor a name of its own. Inputs and outputs keep theirs, even one that they share."""
        names = {tensor: tensor.name for tensor in (*self.inputs, *self.outputs) if tensor.name}
        taken: Namespace[Tensor] = Namespace("tensor")
        taken.update({name: tensor for tensor, name in names.items()})
        for tensor in sorted(self.tensors, key=lambda tensor: not tensor.name):
            if tensor not in names:
                names[tensor] = taken.unique(tensor.name) if tensor.name else taken.numbered("tensor")
                taken[names[tensor]] = tensor
        return names

    def tensor(self, value: Value) -> Tensor:
        """Return a slot's tensor, which is made when it is first asked for, or a new constant for data."""
        if isinstance(value, Tensor):
            return value
        if isinstance(value, OutputSlot):
            if value not in self._tensors:
                self._tensors[value] = Tensor(value.info, value.name, value.constant, metadata=value.layer.metadata)
            return self._tensors[value]
        return constant(value.array, value.info.quantization) if isinstance(value, ConstTensor) else constant(value)

    def shared(self, slot: OutputSlot, stored: Tensor) -> Tensor:
        """Return the one tensor that holds the packed form of `slot`. The first `stored` becomes it."""
        return self._packed.setdefault(slot, stored)

    def bind(self, slot: OutputSlot, value: Value) -> None:
        """Let `slot` be a tensor that exists, with no operator."""
        self._tensors[slot] = self.tensor(value)

    def add(self, name: str, inputs: Iterable[Value | None], outputs: Iterable[Value], /, **options: Any) -> Operator:
        """Append an operator. Set its rarer fields on the result."""
        given = [None if value is None else self.tensor(value) for value in inputs]
        self.operators.append(Operator(name, given, list(map(self.tensor, outputs)), options))
        return self.operators[-1]

    def compute(self, name: str, inputs: Iterable[Value | None], info: TensorInfo, /, **options: Any) -> Tensor:
        """Append an operator with one intermediate result, of the type `info`, and return that result."""
        return self.add(name, inputs, [Tensor(info)], **options).outputs[0]

    def cast(self, value: Value, data_type: DataType) -> Tensor:
        """Convert plain numbers, such as indices, to the type that a kernel takes. A constant is converted at once."""
        tensor = self.tensor(value)
        if tensor.info.data_type is data_type:
            return tensor
        if tensor.data is not None:
            return constant(tensor.data.astype(data_type.numpy))
        return self.compute("CAST", [tensor], tensor.info.with_type(data_type))

    def shape(self, value: Value) -> Tensor:
        """Append a SHAPE, which measures a tensor's sizes in int32 while running."""
        tensor = self.tensor(value)
        sizes = TensorInfo((tensor.info.rank,), DataType.INT32)
        return self.compute("SHAPE", [tensor], sizes, out_type=type_number("INT32"))

    def add_as(
        self, name: str, inputs: Iterable[Value | None], result: OutputSlot, given: DataType, /, **options: Any
    ) -> None:
        """Append an operator whose kernel gives the type `given`, and a CAST if `result` has another."""
        if given is result.info.data_type:
            self.add(name, inputs, [result], **options)
        else:
            self.add("CAST", [self.compute(name, inputs, result.info.with_type(given), **options)], [result])

    def elementwise(self, name: str, *inputs: Tensor) -> Tensor:
        """Append a broadcasting operator. Unless it compares, its result has the type of its last input."""
        shape = broadcast_shapes(*(each.info.shape for each in inputs))
        info = TensorInfo(shape, DataType.BOOL) if name in ("LESS", "GREATER", "EQUAL") else inputs[-1].info
        return self.compute(name, inputs, info.with_shape(shape))

    def scalar(self, value: Value) -> Tensor:
        """Drop the axes of a tensor that has one element."""
        tensor = self.tensor(value)
        if not tensor.info.rank:
            return tensor
        if tensor.data is not None:
            return constant(tensor.data.reshape(()), tensor.info.quantization)
        return self.compute("RESHAPE", [tensor, ints([])], tensor.info.with_shape(()))

    def sizes(self, value: Value, axes: int | Sequence[int] | None = None) -> Tensor:
        """Return the int32 sizes of these axes, or of all, as a constant if they are fixed. One axis gives a scalar."""
        tensor = self.tensor(value)
        rank = tensor.info.rank
        chosen = np.array(range(rank) if axes is None else axes, int)
        known = [tensor.info.shape[axis] for axis in chosen.flat]
        if all(isinstance(size, int) for size in known):
            return ints(np.array(known).reshape(chosen.shape))
        shape, info = self.shape(tensor), TensorInfo(chosen.shape, DataType.INT32)
        return shape if axes is None else self.compute("GATHER", [shape, ints(chosen)], info)

    def add_layers(self, network: INetwork, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Append a network's operators, reading these tensors. Returns those of its outputs."""
        for layer, tensor in zip(network.inputs, inputs, strict=True):
            self.bind(layer.output, tensor)
        for layer in network.layers:
            if layer.computes:
                known = len(self.operators)
                emit(self, layer)
                for operator in self.operators[known:]:
                    if operator.layer is None:  # or else it is of an inlined body
                        operator.layer = layer
                        for tensor in operator.outputs:
                            tensor.metadata = with_scope(layer)
        return [self.tensor(layer.source()) for layer in network.outputs]

    def add_network(self, network: INetwork) -> Graph:
        """Fill an empty subgraph with a network's inputs, operators and outputs, and return the subgraph."""
        self.inputs = [Tensor(layer.output.info, layer.name, metadata=layer.metadata) for layer in network.inputs]
        self.debug_index = network.metadata.get(DEBUG_INDEX)
        for tensor in self.inputs:
            if not tensor.info.is_declared and STATED_TYPE in tensor.metadata:
                tensor.restore(tensor.metadata[STATED_TYPE])
        self.set_outputs(self.add_layers(network, self.inputs), network.outputs.names)
        return self

    def set_outputs(self, results: Sequence[Tensor], names: Sequence[str]) -> None:
        """Make these tensors the outputs. Each must be a tensor of its own that an operator writes, so some are copied.

        An input of a type that RESHAPE may lack is itself the output of its name.
        """
        computed = {tensor for operator in self.operators for tensor in operator.outputs}
        self.outputs = []
        for result, name in zip(results, names, strict=True):
            is_own = result in computed or (result.type and result.name == name)
            output = result if is_own and result not in self.outputs else self.copy(result)
            output.name = name
            self.outputs.append(output)

    def copy(self, value: Value, result: Value | None = None) -> Tensor:
        """Append a RESHAPE that copies a tensor unchanged, to `result` or to a new tensor."""
        source = self.tensor(value)
        info = source.info
        shape = ints(info.static_shape) if info.is_static and info.is_declared else self.shape(source)
        target = Tensor(info, type=source.type, stated=source.stated) if result is None else result
        return self.add("RESHAPE", [source, shape], [target]).outputs[0]


def constant(values: Array, quantization: Quantization | None = None, name: str = "") -> Tensor:
    """Make a constant tensor that refers to these values."""
    values = np.asarray(values)
    return Tensor(TensorInfo(values.shape, DataType.of(values.dtype), quantization), name, values)


def ints(values: ArrayLike) -> Tensor:
    """Make an int32 constant, the form in which kernels take sizes and axes."""
    return constant(np.array(values, np.int32))


def number(value: float, data_type: DataType) -> Tensor:
    """Make a constant scalar of this type."""
    return constant(np.array(value, data_type.numpy))


def type_number(name: str) -> int:
    """Return the schema's number for a type such as "INT32". The reader calls one that it does not know "number 23"."""
    return _TYPE_NUMBERS[name] if name in _TYPE_NUMBERS else int(name.removeprefix("number "))
