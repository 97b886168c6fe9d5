"""Decodes a FlatBuffer to plain Python values, by the schema's declaration."""

import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from netwright.core import Array, require
from netwright.core.limits import check_count
from netwright.formats.armnn.schema import ENUMS, ROOT, STRUCTS, TABLES, UNIONS, Field
from netwright.formats.common.limits import Budget

MALFORMED = (ValueError, TypeError, OverflowError, struct.error)
"""What an offset that leads outside the data raises."""


class Record:
    """A decoded table, whose fields are attributes. Enums are their members' names, and vectors of scalars are arrays.

    An absent vector or string is empty. Reading an absent table raises, so ask `has` about an optional one.
    """

    def __init__(self, table: str, values: dict[str, Any]) -> None:
        self.table = table
        self._values = values

    def has(self, field: str) -> bool:
        """Whether the table has such a field, and it is not an absent table."""
        return self._values.get(field) is not None

    def to_json(self, arrays: list[Array]) -> dict[str, Any]:
        """Encode the whole table as JSON data. The data of its constants is appended to `arrays` instead."""

        def plain(value: Any) -> Any:
            if isinstance(value, np.ndarray) and self.table in UNIONS["ConstTensorData"]:
                arrays.append(value)
                return {"tensor": len(arrays) - 1}
            if isinstance(value, np.ndarray):
                return {"vector": value.tolist(), "type": value.dtype.name}
            if isinstance(value, list):
                return list(map(plain, value))
            return value.to_json(arrays) if isinstance(value, Record) else value

        return {"table": self.table, "fields": {name: plain(value) for name, value in self._values.items()}}

    @classmethod
    def from_json(cls, data: Any, arrays: Sequence[Array]) -> Any:
        """Decode what `to_json` made, for a table or any value in it."""
        match data:
            case {"table": table, "fields": fields}:
                return cls(table, {name: cls.from_json(value, arrays) for name, value in fields.items()})
            case {"tensor": position}:
                return arrays[position]
            case {"vector": values, "type": dtype}:
                return np.array(values, dtype)
            case list():
                return [cls.from_json(each, arrays) for each in data]
        return data

    def plain_fields(self) -> dict[str, Any]:
        """Return the fields that are numbers, names or vectors of numbers, as JSON data."""
        plain = (item for item in self._values.items() if isinstance(item[1], int | float | str | np.ndarray))
        return {name: np.asarray(value).tolist() for name, value in plain}

    def __getattr__(self, field: str) -> Any:
        value = self._values[field]
        require(value is not None, f"its {self.table} lacks {field!r}")
        return value


def decode(data: bytes | memoryview) -> Record:
    """Decode a whole file, and return its root table."""
    return _record(ROOT, data, 0, Budget(len(data)))


def _record(name: str, data: bytes | memoryview, offset_at: int, budget: Budget) -> Record:
    table = flatbuffers.Table(data, offset_at + struct.unpack_from("<I", data, offset_at)[0])
    return Record(name, {field.name: _value(table, field, budget) for field in TABLES[name]})


def _value(table: flatbuffers.Table, field: Field, budget: Budget) -> Any:
    offset = table.Offset(4 + 2 * field.slot)
    at, data = table.Pos + offset, table.Bytes
    if field.type in UNIONS:
        member = _member(field.type, UNIONS[field.type], _scalar(table, offset, "uint8", 0))
        offset = table.Offset(6 + 2 * field.slot)
        if (field.type, member) == ("ConstTensorData", "NONE"):
            member = "ByteData"  # Arm NN 20.08 writes the data of a QAsymmS8 tensor without its tag
        return _record(member, data, table.Pos + offset, budget) if offset and member != "NONE" else None
    if field.is_vector or field.type == "string":
        start, count = (table.Vector(offset), table.VectorLen(offset)) if offset else (0, 0)
        if start + count > len(data):
            raise ValueError("a vector ends beyond the data")
        if field.type in TABLES:
            budget.take(tables=count)
            check_count(count if field.name == "layers" else 0)
            return [_record(field.type, data, start + 4 * index, budget) for index in range(count)]
        budget.take(0 if field.name == "data" else count)  # weights are not copied
        if field.type == "string":
            return np.frombuffer(data, np.uint8, count, start).tobytes().decode(errors="replace")
        return np.frombuffer(data, np.dtype(field.type).newbyteorder("<"), count, start)
    if field.type in TABLES:
        return _record(field.type, data, at, budget) if offset else None
    if field.type in STRUCTS:
        return struct.unpack_from(STRUCTS[field.type], data, at) if offset else None
    value = _scalar(table, offset, field.scalar_type, field.default)
    # The union's tag says what a layer is. Arm NN never reads the LayerType beside it, so it may hold anything.
    return _member(field.type, ENUMS[field.type], value) if field.type in ENUMS.keys() - {"LayerType"} else value


def _scalar(table: flatbuffers.Table, offset: int, scalar_type: str, default: float) -> Any:
    dtype = np.dtype(scalar_type).newbyteorder("<")
    return (np.frombuffer(table.Bytes, dtype, 1, table.Pos + offset) if offset else np.array(default, dtype)).item()


def _member(kind: str, members: tuple[str, ...], number: int) -> str:
    require(0 <= number < len(members), f"it has {kind} number {number}, which Arm NN did not have in 2024")
    return members[number]
