"""Keeps a graph and its tensors in a safetensors file, with the format's version and checksums."""

import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from netwright.core import Array, ConstTensor, FileError, require
from netwright.core.files import MemoryFile, ModelFile, PathLike, reading, replacing
from netwright.core.types.chunks import byte_chunks
from netwright.core.types.storage import file_bytes
from netwright.strategies.serialization.codec import decode_info, encode_info
from netwright.strategies.serialization.streaming import LONGEST_HEADER, write_safetensors

FORMAT_VERSION = 2
# One key, because safetensors writes several in varying order.
_METADATA_KEY = "netwright"
_GRAPH_FIELD = '"graph":'


class TensorTable:
    """The distinct tensors of a file that is being written."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.records: dict[str, Any] = {}
        self._keys: dict[object, str] = {}

    def key_of(self, tensor: ConstTensor) -> str:
        """Add a tensor, unless an equal one is there, and return its key in the file."""
        array = tensor.array
        checksum = _checksum(array)
        key = self._keys.setdefault((checksum, tensor.info), f"tensor_{len(self._keys)}")
        self.arrays.setdefault(key, array)
        self.records.setdefault(key, encode_info(tensor.info) | {"sha256": checksum})
        return key


def write(path: PathLike | MemoryFile, network: Mapping[str, Any], tensors: TensorTable) -> None:
    """Write a network's record and its tensors. If that fails, an old file stays whole."""
    graph = json.dumps({"network": network, "tensors": tensors.records}, separators=(",", ":"), allow_nan=False)
    text = f'{{"version":{FORMAT_VERSION},"sha256":"{_text_checksum(graph)}",{_GRAPH_FIELD}{graph}}}'
    with replacing(path) as temporary:
        write_safetensors(temporary, tensors.arrays, {_METADATA_KEY: text})


def read(path: ModelFile) -> tuple[dict[str, Any], dict[str, ConstTensor]]:
    """Read the network's record, and the tensors by key. Each tensor's checksum is verified when its data is read.

    Malformed data raises whatever indexing it does, for the caller to turn into a `FileError`.
    """
    with reading(path):
        data = file_bytes(path)
    try:
        metadata, stored = _split(data)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise FileError(
            f"{path}: not a whole .nw file ({error}); it is cut short or of another format, so fetch it again"
        ) from error
    if (text := metadata.get(_METADATA_KEY)) is None:
        raise FileError(f"{path}: a plain safetensors file, with weights but no network; build the network in code")
    graph = _checked_graph(path, text)
    tensors = {}
    for key, record in graph["tensors"].items():
        info = decode_info(record)
        array = stored[key].view(info.data_type.numpy).reshape(info.static_shape)
        check = functools.partial(_check_tensor, path, key, record["sha256"])
        tensors[key] = ConstTensor(array, info.quantization, check=check)
    return graph["network"], tensors


def _split(data: Array) -> tuple[dict[str, str], dict[str, Array]]:
    """Return the metadata of a safetensors file, and a view of each tensor's bytes. The library would copy them."""
    size = int.from_bytes(data[:8].tobytes(), "little")
    require(size <= min(data.size - 8, LONGEST_HEADER), "its header is too long")
    header, body = json.loads(data[8 : 8 + size].tobytes()), data[8 + size :]
    metadata = header.pop("__metadata__", None) or {}
    spans = {key: tuple(entry["data_offsets"]) for key, entry in header.items()}
    edges = [0, *(edge for span in sorted(spans.values()) for edge in span), body.size]
    require(edges[::2] == edges[1::2] and edges == sorted(edges), "its tensors do not match its size")
    return metadata, {key: body[start:end] for key, (start, end) in spans.items()}


def _checked_graph(path: ModelFile, text: str) -> Any:
    """Parse the file's JSON text, and return the graph in it if its version and checksum are right."""
    envelope = json.loads(text)
    if envelope["version"] > FORMAT_VERSION:
        raise FileError(
            f"{path}: written in format version {envelope['version']} by a newer Netwright, and this one reads up "
            f"to {FORMAT_VERSION}; upgrade Netwright"
        )
    if _text_checksum(text.partition(_GRAPH_FIELD)[2][:-1]) != envelope["sha256"]:
        raise FileError(f"{path}: the graph does not match its checksum; the file is damaged, so restore or fetch it")
    return envelope["graph"]


def _check_tensor(path: ModelFile, key: str, expected: str, array: Array) -> None:
    if _checksum(array) != expected:
        raise FileError(f"{path}: the weights {key!r} do not match their checksum; the file is damaged, so restore it")


def _checksum(array: Array) -> str:
    digest = hashlib.sha256()
    for chunk in byte_chunks(array):
        digest.update(chunk)
    return digest.hexdigest()


def _text_checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
