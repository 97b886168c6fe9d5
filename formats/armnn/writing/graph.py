"""Holds the layers of an `.armnn` file under construction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from netwright.core import Array, DataType, Layer, OutputSlot, Quantization, TensorInfo
from netwright.formats.armnn.writing.support import NEW, OLD, check_layer, check_tensor, is_per_axis, takes
from netwright.formats.common.conversion import Refusal


@attrs.frozen(eq=False)
class Data:
    """Constant data, as a view. Its scales need not fit an axis, as with old depthwise weights."""

    array: Array
    quantization: Quantization | None = None
    is_symmetric: bool = False
    """Whether int8 is QSymmS8 even with a single scale."""


@attrs.define(eq=False)
class Node:
    """One of Arm NN's layers. `kind` is its LayerType, and `infos` are the types of its outputs."""

    kind: str
    name: str
    inputs: Sequence[Tensor]
    infos: Sequence[TensorInfo]
    fields: Mapping[str, Any] = attrs.Factory(dict)
    """Those of the layer's table beside `base`, with a dict or a `Data` for each table among them."""
    binding_id: int | None = None
    is_scalar: bool = False
    """For an Output: whether it reads a tensor of shape [1] as a scalar."""

    @property
    def descriptor(self) -> Mapping[str, Any]:
        """The fields of its descriptor, if it has one."""
        return self.fields.get("descriptor", {})  # type: ignore[no-any-return]


@attrs.frozen
class Tensor:
    """An output slot of a node."""

    node: Node
    slot: int = 0

    @property
    def info(self) -> TensorInfo:
        """Its type."""
        return self.node.infos[self.slot]

    @property
    def shape(self) -> tuple[int, ...]:
        """Its sizes, which are all fixed."""
        return self.info.static_shape

    @property
    def data(self) -> Data | None:
        """Its values, if it is a constant."""
        return self.node.fields["input"] if self.node.kind == "Constant" else None


def with_an_axis(info: TensorInfo) -> TensorInfo:
    """Give a scalar the shape [1], which Arm NN's layers infer where no axis remains."""
    return info.with_shape(info.shape or (1,))


class Graph:
    """Collects the nodes of a file, and refuses each that `release` lacks or does not run.

    A constant is not among the `nodes`, and is written only if one of them reads it.
    """

    def __init__(self, release: str) -> None:
        self.release, self.is_old = release, release == OLD
        self.nodes: list[Node] = []
        self.tensors: dict[OutputSlot, Tensor] = {}
        self.owner = ""
        """The name of the network's layer that new nodes belong to."""

    def read(self, slot: OutputSlot) -> Tensor:
        """Return the tensor that stands for a slot of the network."""
        if slot not in self.tensors:
            check_tensor(self.release, slot.info)
            if (array := slot.constant) is None:  # only in a dry run
                self.tensors[slot] = Tensor(Node("Input", slot.name, (), [with_an_axis(slot.info)]))
            else:
                self.tensors[slot] = self.constant(array, slot.info.quantization, slot.layer.name)
        return self.tensors[slot]

    def constant(self, array: Array, quantization: Quantization | None = None, name: str = "") -> Tensor:
        """Make a constant with at least one axis."""
        array = np.atleast_1d(array)
        if array.dtype == bool:  # CpuRef has no constants of this type
            operands = [self.constant(each) for each in (array.view(np.uint8), np.zeros([1] * array.ndim, np.uint8))]
            return self.add("Comparison", operands, TensorInfo(array.shape, DataType.BOOL), operation="Greater")
        info = TensorInfo(array.shape, array.dtype, quantization)
        check_tensor(self.release, info)
        fields = {"input": Data(array, quantization)}
        return Tensor(Node("Constant", name or f"{self.owner}/constant", (), [info], fields))

    def add(self, kind: str, inputs: Sequence[Tensor], info: TensorInfo, /, **descriptor: Any) -> Tensor:
        """Add a layer that has one output, and no fields but those of its descriptor."""
        return self.add_node(kind, inputs, [with_an_axis(info)], descriptor=descriptor)[0]

    def add_node(self, kind: str, inputs: Sequence[Tensor], infos: Sequence[TensorInfo], **fields: Any) -> list[Tensor]:
        """Add a layer with these output types and the `fields` of its table, and return its outputs."""
        check_layer(self.release, kind, [each.info for each in inputs], infos)
        for each in inputs:
            if each.data and not takes(self.release, "Constant", each.info.data_type):
                raise Refusal(f"it has no constants of {each.info.data_type}; use int32")
        node = Node(kind, f"{self.owner}/{kind}", inputs, infos, fields)
        self.nodes.append(node)
        return [Tensor(node, slot) for slot in range(len(infos))]

    def reshaped(self, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        """Give a tensor a shape. That takes no layer if it has the shape already, or is a constant."""
        shape = tuple(shape) or (1,)
        if shape == tensor.shape:
            return tensor
        if data := tensor.data:
            if is_per_axis(data.quantization):
                raise Refusal(f"only weights and biases can be quantized like {tensor.info}")
            return self.constant(data.array.reshape(shape), data.quantization, tensor.node.name)
        return self.add_reshape(tensor, shape)

    def add_reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """Add a Reshape, even one that changes nothing."""
        info = tensor.info.with_shape(shape)
        if tensor.node.infos[0].with_type(info.data_type, info.quantization) != tensor.node.infos[0]:
            tensor = self.copied(tensor)
        return self.add("Reshape", [tensor], info, targetShape=shape)

    def copied(self, tensor: Tensor) -> Tensor:
        """Put a tensor on slot 0 of a new layer, which `Optimize` neither removes nor merges with another.

        The deserializer takes the type of a layer's input from slot 0 of its producer, whichever is connected.
        """
        return self.views(tensor, [[0] * len(tensor.shape)], [tensor.shape])[0]

    def views(self, tensor: Tensor, origins: Sequence[Any], shapes: Sequence[Any]) -> list[Tensor]:
        """Add a Splitter, and return the parts that have these origins and shapes."""
        descriptor = {"origins": origins_of(origins), "viewSizes": [{"data": shape} for shape in shapes]}
        return self.add_node("Splitter", [tensor], [tensor.info.with_shape(s) for s in shapes], descriptor=descriptor)

    def bind_input(self, layer: Layer) -> Tensor:
        """Add an Input with the layer's name and binding id."""
        (tensor,) = self.add_node("Input", (), [layer.output.info])
        tensor.node.name, tensor.node.binding_id = layer.name, _binding_id(layer)
        return self.reshaped(tensor, tensor.shape)

    def bind_outputs(self, layers: Sequence[Layer]) -> None:
        """Add an Output for each layer, with its name and binding id.

        20.08 takes the type of the kth listed output from slot k of its producer, so a Splitter provides that.
        """
        sources = {layer: self.read(layer.source()) for layer in layers}
        if self.is_old:
            layers = sorted(layers, key=lambda layer: takes(OLD, "Splitter", sources[layer].info.data_type))
        for position, layer in enumerate(layers):
            tensor, self.owner = sources[layer], layer.name
            if self.is_old and (position or tensor.node.infos[0] != tensor.info):
                if not takes(OLD, "Splitter", tensor.info.data_type):
                    raise Refusal(
                        f"only one output can be int32 or bool, and both {layers[0].name!r} and {layer.name!r} are; "
                        f"save for release {NEW}"
                    )
                corner, speck = [0] * len(tensor.shape), [1] * len(tensor.shape)
                tensor = self.views(tensor, [corner] * (position + 1), [*[speck] * position, tensor.shape])[-1]
            self.add_node("Output", [tensor], ())
            node = self.nodes[-1]
            node.name, node.binding_id, node.is_scalar = layer.name, _binding_id(layer), not layer.source().info.rank


def origins_of(origins: Sequence[Sequence[int]], axis: int = 0) -> dict[str, Any]:
    """Build the fields of an OriginsDescriptor."""
    rows = [{"data": origin} for origin in origins]
    return {"concatAxis": axis, "numViews": len(rows), "numDimensions": len(origins[0]), "viewOrigins": rows}


def _binding_id(layer: Layer) -> int:
    low, high = DataType.INT32.integer_range
    if layer.binding_id is None or not low <= layer.binding_id <= high:
        raise Refusal(f"the binding id {layer.binding_id} does not fit 32 bits; choose a smaller one")
    return layer.binding_id
