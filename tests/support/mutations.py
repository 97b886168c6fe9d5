"""Seeded damage to a file: to its bytes, or to its structure, so that the code behind the parser is reached too."""

import copy
import hashlib
import json
import struct

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

INTEGERS = (0, 1, 2, 3, 4, 7, 33, 65, 255, 1000, 2**16, 2**20, 2**28, 2**31 - 1, -1, -2, -5, -(2**31))
LONG_INTEGERS = (*INTEGERS, 2**32, 2**40, 2**63 - 1, -(2**63))
REALS = (0.0, -1.0, 0.5, 1e-40, 1e9, 3e38, float("inf"), float("nan"))
JSON_VALUES = (None, True, "", "x", "nan", "\ud800", [], {}, [[]], ["?"], ["//", "n", 0], [1] * 70, 10**30)


def mutated(data, suffix, random):
    """`data` after one to three changes, of which a quarter are blind to the format."""
    count = random.choice((1, 1, 2, 3))
    if random.random() < 0.25:
        return _bytes(data, count, random)
    return {".nw": _nw, ".onnx": _onnx}.get(suffix, _flatbuffer)(data, count, random)


def with_graph(data, change):
    """A .nw file whose graph `change` has edited in place, under a checksum that matches."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    envelope = json.loads(header["__metadata__"]["netwright"])
    change(envelope["graph"])
    envelope["sha256"] = hashlib.sha256(json.dumps(envelope["graph"], separators=(",", ":")).encode()).hexdigest()
    header["__metadata__"]["netwright"] = json.dumps(envelope, separators=(",", ":"))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + data[end:]


def _bytes(data, count, random):
    data = bytearray(data)
    for _ in range(count):
        at, other, length = random.randrange(len(data) + 1), random.randrange(len(data) + 1), random.randint(1, 16)
        match random.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = random.randbytes(length)
            case 3:
                data[at : at + length] = data[other : other + length]
            case 4:
                data[at : at + length] = random.choice((b"\0", b"\xff")) * length
            case 5:
                data[at : at + 1] = bytes(byte ^ 1 << length % 8 for byte in data[at : at + 1])
            case _:
                data[at : at + 1] = random.randbytes(1)
    return bytes(data)


def _flatbuffer(data, count, random):
    """Sizes, indices, lengths and offsets are small aligned words, and a zero in a vtable drops a field."""
    small = np.flatnonzero(np.abs(np.frombuffer(data, "<i4", len(data) // 4).astype(np.int64)) < 256) * 4
    data = bytearray(data)
    for _ in range(count):
        at, anywhere = int(random.choice(small)), random.randrange(len(data) // 4) * 4
        match random.randrange(8):
            case 0:
                struct.pack_into("<H", data, anywhere + random.choice((0, 2)), 0)
            case 1:
                data[anywhere + random.choice((0, 3))] = random.randrange(160)  # an enum, or a union's tag
            case 2:
                struct.pack_into("<f", data, anywhere, random.choice(REALS))
            case 3 | 4:
                data[at] = (data[at] + random.choice((-4, -1, 1, 4))) % 256
            case _:
                struct.pack_into("<i", data, at, random.choice(INTEGERS))
    return bytes(data)


def _nw(data, count, random):
    def change(graph):
        for _ in range(count):
            if not (places := list(_places(graph))):
                return
            holder, key = random.choice(places)
            donor, donated = random.choice([each for each in places if each[1] == key])
            match random.randrange(6):
                case 0:
                    del holder[key]
                case 1 if isinstance(holder, list):
                    holder.insert(key, copy.deepcopy(holder[key]))
                case 2:
                    holder[key] = copy.deepcopy(donor[donated])
                case 3:
                    holder[key] = copy.deepcopy(random.choice(JSON_VALUES))
                case _:
                    holder, key = random.choice([(h, k) for h, k in places if type(h[k]) in (int, float)] or places)
                    holder[key] = random.choice(REALS if isinstance(holder[key], float) else LONG_INTEGERS)

    return with_graph(data, change)


def _places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _places(value)


def _onnx(data, count, random):
    model = onnx.ModelProto.FromString(data)
    for _ in range(count):
        fields = list(_fields(model))
        message, field, value = random.choice(fields)
        is_list = hasattr(value, "append")
        if field.name == "op_type" and random.random() < 0.7:
            message.op_type = random.choice(_OPERATORS)
        elif is_list and random.random() < 0.4:
            value.append(random.choice(value)) if random.random() < 0.5 else value.pop(random.randrange(len(value)))
        elif field.type == FieldDescriptor.TYPE_MESSAGE or random.random() < 0.1:
            message.ClearField(field.name)
        elif is_list:
            at = random.randrange(len(value))
            value[at] = _scalar(field, value[at], fields, random)
        else:
            setattr(message, field.name, _scalar(field, value, fields, random))
    return model.SerializeToString()


_OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for item in value if hasattr(value, "append") else [value]:
                yield from _fields(item)


def _scalar(field, old, fields, random):
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return random.choice(["", "..", *(value for _, _, value in fields if isinstance(value, str))])
        case FieldDescriptor.TYPE_BYTES:
            at = random.randrange(len(old) // 8 + 1) * 8
            return (old[:at] + struct.pack("<q", random.choice(LONG_INTEGERS)) + old[at + 8 :])[: len(old)]
        case FieldDescriptor.TYPE_ENUM:
            return random.choice(list(field.enum_type.values_by_number))
        case FieldDescriptor.TYPE_FLOAT | FieldDescriptor.TYPE_DOUBLE:
            return random.choice(REALS)
        case FieldDescriptor.TYPE_INT64:
            return random.choice((*LONG_INTEGERS, random.randrange(25)))
    return random.randrange(27)
