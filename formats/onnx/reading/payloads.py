"""Reads the data of large initializers straight from an ONNX file, since protobuf would copy it twice more.

Protobuf parses the rest of the file, in which a token takes the place of each such `raw_data`.
"""

import secrets
from contextlib import suppress
from io import SEEK_END, BufferedIOBase

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from netwright.core import Array
from netwright.core.files import ModelFile
from netwright.core.types.storage import file_bytes, read_only
from netwright.formats.onnx.tensors import TOKEN_BYTES

_TO_RAW_DATA = ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER
_LEAST_BYTES = 1 << 14
_LARGEST_MESSAGE = 2**31 - 1
_MOST_FIELDS = 1 << 18  # Python is slow to step over more
# Protobuf's wire types.
_VARINT, _LENGTH_DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_Piece = bytes | range
"""New bytes, or the positions of some in the file."""


class _UnusualError(Exception):
    pass


def split_payloads(path: ModelFile) -> tuple[bytes | memoryview, dict[bytes, Array]]:
    """Return a serialized model, and the bytes that each token in it stands for.

    A file with anything unusual in its encoding is returned whole, for protobuf to judge.
    """
    with suppress(_UnusualError), path.open("rb") as file:
        if (size := file.seek(0, SEEK_END)) <= _LARGEST_MESSAGE:
            file.seek(0)
            splitter = _Splitter(file)
            pieces = splitter.message(size, _TO_RAW_DATA)
            if splitter.payloads:
                return b"".join(map(splitter.bytes_of, pieces)), splitter.payloads
    return file_bytes(path).data, {}


class _Splitter:
    def __init__(self, file: BufferedIOBase) -> None:
        self._file, self._fields = file, 0
        self._position = 0  # `tell` asks the system each time
        self.payloads: dict[bytes, Array] = {}

    def message(self, size: int, route: tuple[int, ...]) -> list[_Piece]:
        """Cover the next `size` bytes, with a token for each large field that the field numbers in `route` lead to."""
        pieces: list[_Piece] = []
        kept_from, end = self._position, self._position + size
        while self._position < end:
            number, wire_type = divmod(self._varint(), 8)
            after_key = self._position
            length = self._value_length(wire_type)
            start, self._fields = self._position, self._fields + 1
            if start + length > end or self._fields > _MOST_FIELDS:
                raise _UnusualError
            if number == route[0] and length >= _LEAST_BYTES:
                inner = self.message(length, route[1:]) if route[1:] else [self._token(length)]
                pieces += [range(kept_from, after_key), _as_varint(sum(map(len, inner))), *inner]
                kept_from = start + length
            self._position = self._file.seek(start + length)
        return [*pieces, range(kept_from, end)]

    def bytes_of(self, piece: _Piece) -> bytes:
        if isinstance(piece, bytes):
            return piece
        self._file.seek(piece.start)
        return self._file.read(len(piece))

    def _token(self, size: int) -> _Piece:
        """Read the next bytes into an array of their own, which is aligned and is freed apart from the others."""
        token, data = secrets.token_bytes(TOKEN_BYTES), np.empty(size, np.uint8)
        if self._file.readinto(data.data) != size:
            raise _UnusualError
        self.payloads[token] = read_only(data)
        return token

    def _value_length(self, wire_type: int) -> int:
        """Read what follows a field's key, as far as it takes to tell how many of the field's bytes are left."""
        if wire_type == _LENGTH_DELIMITED:
            return self._varint()
        if wire_type == _VARINT:
            self._varint(most_bytes=10)
            return 0
        if wire_type not in _FIXED_SIZES:
            raise _UnusualError
        return _FIXED_SIZES[wire_type]

    def _varint(self, most_bytes: int = 5) -> int:
        value = 0
        for index in range(most_bytes):
            if not (byte := self._file.read(1)):
                break
            self._position += 1
            value |= (byte[0] & 0x7F) << 7 * index
            if byte[0] < 0x80:
                return value
        raise _UnusualError


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _as_varint(value >> 7)
