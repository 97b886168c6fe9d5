"""Writes small .armnn files. Tables are dicts, and a union is a (member, table) pair, or (tag, member, table)."""

import struct

import flatbuffers
import numpy as np

import netwright as nw
from netwright.formats.armnn.schema import ENUMS, ROOT, STRUCTS, TABLES, UNIONS

_TYPES = {"float16": "Float16", "float32": "Float32", "int32": "Signed32", "int64": "Signed64", "bool": "Boolean"}
_TYPES |= {"uint8": "QAsymmU8", "int8": "QAsymmS8", "int16": "QSymmS16"}
_STORES = {1: "ByteData", 2: "ShortData", 4: "IntData", 8: "LongData"}


def encode(root):
    builder = flatbuffers.Builder()
    builder.Finish(_table(builder, ROOT, root))
    return bytes(builder.Output())


def _table(builder, name, values):
    fields = {field.name: field for field in TABLES[name]}
    given = [(fields[key], value) for key, value in values.items() if value is not None]
    children = {field: _child(builder, field, value) for field, value in given}
    builder.StartObject(max(field.slot for field in fields.values()) + 2)
    for field, value in given:
        if field.type in UNIONS:
            builder.PrependUint8Slot(field.slot, UNIONS[field.type].index(value[0]), 0)
        if children[field]:
            builder.PrependUOffsetTRelativeSlot(field.slot + (field.type in UNIONS), children[field], 0)
        elif field.type in STRUCTS:
            for (word,) in reversed(list(struct.iter_unpack("<I", struct.pack(STRUCTS[field.type], *value)))):
                builder.PrependUint32(word)
            builder.Slot(field.slot)
        else:
            number = ENUMS[field.type].index(value) if isinstance(value, str) else value
            getattr(builder, f"Prepend{field.scalar_type.title()}Slot")(field.slot, number, field.default)
    return builder.EndObject()


def _child(builder, field, value):
    if field.type in UNIONS:
        return _table(builder, *value[-2:])
    if field.type == "string":
        return builder.CreateString(value)
    if not field.is_vector:
        return _table(builder, field.type, value) if field.type in TABLES else None
    if field.type not in TABLES:
        return builder.CreateNumpyVector(np.array(value, field.type).ravel())
    items = [_table(builder, field.type, item) for item in value]
    builder.StartVector(4, len(items), 4)
    for item in reversed(items):
        builder.PrependUOffsetTRelative(item)
    return builder.EndVector()


def info(shape, dtype="float32", scale=0.0, offset=0, **fields):
    kind = _TYPES[np.dtype(dtype).name]
    return {"dimensions": shape, "dataType": kind, "quantizationScale": scale, "quantizationOffset": offset, **fields}


def info_of(array, *args, **fields):
    return info(array.shape, array.dtype, *args, **fields)


def tensor(array, *args, **fields):
    bits = np.ascontiguousarray(array).view(f"i{array.itemsize}")
    return {"info": info_of(array, *args, **fields), "data": (_STORES[array.itemsize], {"data": bits})}


class Graph:
    """A file under construction. A tensor is a (layer index, output slot) pair."""

    def __init__(self, versions=(1, 0, 0)):
        self.layers, self.ids, self.versions = [], {"Input": [], "Output": []}, versions

    def add(self, kind, inputs, outputs, descriptor=None, name="", **fields):
        """Returns the first output. An input may be a (tensor, overriding info) pair."""
        index = len(self.layers)
        slots = [
            {"connection": source[0], "isOverridden": True, "overriddenTensorInfo": source[1]}
            if isinstance(source[1], dict)
            else {"connection": source}
            for source in inputs
        ]
        base = {
            "index": index,
            "layerName": name,
            "layerType": kind,
            "inputSlots": [{"index": at, **slot} for at, slot in enumerate(slots)],
            "outputSlots": [{"index": at, "tensorInfo": each} for at, each in enumerate(outputs)],
        }
        if kind in self.ids:
            binding_id = fields.pop("binding_id", len(self.ids[kind]))
            base = {"base": base, "layerBindingId": binding_id}
            self.ids[kind].append(binding_id if self.versions and self.versions[0] else index)
        described = {} if descriptor is None else {"descriptor": descriptor}
        self.layers.append({"layer": (f"{kind}Layer", {"base": base, **described, **fields})})
        return index, 0

    def input(self, info, name="", **binding):
        return self.add("Input", [], [info], name=name, **binding)

    def output(self, source, name="", **binding):
        self.add("Output", [source], [], name=name, **binding)

    def constant(self, tensor, name=""):
        return self.add("Constant", [], [tensor["info"]], name=name, input=tensor)

    def write(self, folder):
        root = {"layers": self.layers, "inputIds": self.ids["Input"], "outputIds": self.ids["Output"]}
        if self.versions:
            names = [field.name for field in TABLES["FeatureCompatibilityVersions"]]
            root["featureVersions"] = dict(zip(names, self.versions, strict=True))
        path = folder / "model.armnn"
        path.write_bytes(encode(root))
        return path

    def load(self, folder):
        return nw.load(self.write(folder))

    def run(self, folder, *arrays):
        model = nw.compile(self.load(folder), backends=["CpuRef"], optimize=False)
        return list(model.run(dict(zip(model.input_names, arrays, strict=True))).values())


def one_layer(kind, inputs, outputs, descriptor=None, **fields):
    """A graph of one layer, whose inputs and outputs have these infos."""
    graph = Graph()
    index, _ = graph.add(kind, [graph.input(each) for each in inputs], outputs, descriptor, **fields)
    for slot in range(len(outputs)):
        graph.output((index, slot))
    return graph
