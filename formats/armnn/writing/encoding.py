"""Turns a finished graph into a FlatBuffer, by the schema's declaration."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from netwright.core import DataType, Quantization, TensorInfo
from netwright.formats.armnn.schema import ENUMS, ROOT, STRUCTS, TABLES, UNIONS, Field
from netwright.formats.armnn.writing.graph import Data, Graph, Node
from netwright.formats.armnn.writing.support import NARROW, type_name
from netwright.formats.common.conversion import Refusal

_LARGEST_FILE = 2**31 - 1
_SCALAR = 2
_VECTORS_BY_WIDTH = {1: "ByteData", 2: "ShortData", 4: "IntData", 8: "LongData"}


def encode(graph: Graph) -> memoryview:
    """Return the file's bytes, or refuse a graph that takes 2 GiB. Each constant goes just before its first reader."""
    with_constants = ([*(tensor.node for tensor in node.inputs if tensor.data), node] for node in graph.nodes)
    nodes = list(dict.fromkeys(each for group in with_constants for each in group))
    positions = {node: position for position, node in enumerate(nodes)}
    held = sum(data.array.nbytes for data in {data for node in nodes for data in _data_in(node.fields)})
    too_large = Refusal(
        f"a file holds less than 2 GiB, and the constants alone take {held / 2**30:.2f} GiB; "
        "use float16 or quantized weights, or save as .onnx or .nw"
    )
    if held > _LARGEST_FILE:
        raise too_large
    scheme = int(not graph.is_old)
    root = {
        "layers": [{"layer": (f"{node.kind}Layer", _layer(node, positions))} for node in nodes],
        "inputIds": sorted(node.binding_id or 0 for node in nodes if node.kind == "Input"),
        "outputIds": [node.binding_id for node in nodes if node.kind == "Output"],
        "featureVersions": {"bindingIdsScheme": 1, "weightsLayoutScheme": scheme, "constantTensorsAsInputs": scheme},
    }
    encoder = _Encoder(min(held + 1024 * len(nodes), _LARGEST_FILE))
    try:
        encoder.builder.Finish(encoder.table(ROOT, root), b"ARMN")
    except flatbuffers.builder.BuilderSizeError:
        raise too_large from None
    data = memoryview(encoder.builder.Bytes)[encoder.builder.Head() :]
    if len(data) >= _LARGEST_FILE:
        raise too_large
    return data


def _data_in(fields: Mapping[str, Any]) -> Iterator[Data]:
    for value in fields.values():
        if isinstance(value, Data):
            yield value
        elif isinstance(value, Mapping):
            yield from _data_in(value)


def _layer(node: Node, positions: Mapping[Node, int]) -> dict[str, Any]:
    inputs: list[dict[str, Any]] = [
        {"index": index, "connection": (positions[tensor.node], tensor.slot)}
        for index, tensor in enumerate(node.inputs)
    ]
    if node.is_scalar:  # 20.08 ignores this, and gives the one element as a vector
        inputs[0] |= {"isOverridden": True, "overriddenTensorInfo": _info(node.inputs[0].info.with_shape(()))}
    constant = {"isConstant": node.kind == "Constant"}
    base = {
        "index": positions[node],
        "layerName": node.name,
        "layerType": node.kind,
        "inputSlots": inputs,
        "outputSlots": [
            {"index": index, "tensorInfo": _info(info) | constant} for index, info in enumerate(node.infos)
        ],
    }
    return {
        "base": base if node.binding_id is None else {"base": base, "layerBindingId": node.binding_id},
        **node.fields,
    }


def _info(info: TensorInfo) -> dict[str, Any]:
    return _tensor_info(info.static_shape, info.data_type, info.quantization)


def _tensor_info(shape: Sequence[int], data_type: DataType, quantization: Quantization | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"dimensions": shape or (1,), "dataType": type_name(data_type, quantization)}
    if not shape:
        fields["dimensionality"] = _SCALAR
    if quantization is None:  # CpuRef multiplies int32 by any scale but 0, and divides narrow integers by theirs
        return fields | {"quantizationScale": float(data_type in NARROW)}
    if quantization.axis is None:
        return fields | {"quantizationScale": quantization.scale, "quantizationOffset": quantization.zero_point}
    return fields | {"quantizationScales": quantization.scales, "quantizationDim": quantization.axis}


class _Encoder:
    def __init__(self, capacity: int) -> None:
        self.builder = flatbuffers.Builder(capacity)
        self._written: dict[Data, int] = {}

    def table(self, name: str, values: Mapping[str, Any] | Data) -> int:
        """Write a table and return its offset. A union's value is its member's name and fields."""
        if isinstance(values, Data):
            return self._const_tensor(values)
        given = [(field, values[field.name]) for field in TABLES[name] if values.get(field.name) is not None]
        offsets = {field: self._outside(field, value) for field, value in given}
        builder = self.builder
        builder.StartObject(TABLES[name][-1].slot + 2)
        for field, value in given:
            if field.type in UNIONS:
                builder.PrependUint8Slot(field.slot, UNIONS[field.type].index(value[0]), 0)
                builder.PrependUOffsetTRelativeSlot(field.slot + 1, offsets[field], 0)
            elif offsets[field]:
                builder.PrependUOffsetTRelativeSlot(field.slot, offsets[field], 0)
            elif field.type in STRUCTS:
                for member in reversed(value):
                    builder.PrependUint32(member)
                builder.Slot(field.slot)
            else:
                number = ENUMS[field.type].index(value) if field.type in ENUMS else value
                with np.errstate(over="ignore"):  # a bound beyond float32 is infinite
                    number = np.array(number, field.scalar_type).item()
                getattr(builder, f"Prepend{field.scalar_type.capitalize()}Slot")(field.slot, number, field.default)
        return int(builder.EndObject())

    def _outside(self, field: Field, value: Any) -> int:
        """Write a value that a table refers to. Returns its offset, or 0 for one that lies inside the table."""
        builder = self.builder
        if field.type in UNIONS:
            return self.table(*value)
        if field.type == "string":
            return int(builder.CreateString(value, errors="replace"))
        if not field.is_vector:
            return self.table(field.type, value) if field.type in TABLES else 0
        if field.type not in TABLES:
            return int(builder.CreateNumpyVector(np.asarray(value, field.type).ravel()))
        items = [self.table(field.type, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return int(builder.EndVector())

    def _const_tensor(self, data: Data) -> int:
        """Write a ConstTensor once, however many layers hold it, as the steps of an unrolled LSTM do."""
        if data not in self._written:
            array = np.ascontiguousarray(data.array)
            info = _tensor_info(array.shape, DataType.of(array.dtype), data.quantization) | {"isConstant": True}
            if data.is_symmetric and array.dtype == np.int8:
                info["dataType"] = "QSymmS8"
            bits = _VECTORS_BY_WIDTH[array.itemsize], {"data": array.view(f"i{array.itemsize}")}
            self._written[data] = self.table("ConstTensor", {"info": info, "data": bits})
        return self._written[data]
