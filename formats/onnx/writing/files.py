"""Saves a model, with its tensors inside it or in a data file beside it."""

import hashlib
import mmap
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from netwright.core import Array, UnsupportedError
from netwright.core.files import MemoryFile, ModelFile, replacing, writing
from netwright.formats.onnx.writing.encoding import Store

LARGEST_INSIDE = 2**31 - 2**26
"""The bytes of tensors that a model's own file takes. Protobuf stops at 2 GB, and the graph needs room too."""
_SMALLEST_OUTSIDE = 1024  # shape inference reads small tensors, and only from inside
_ALIGNMENT = 4096  # so that runtimes can map each tensor
_CHUNK = 1 << 20
_DIGITS = 16
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff]\x01)")
"""The start of the entry that names a tensor's data file, with the name's length, up to 255, as protobuf encodes it."""


def save_model(path: ModelFile, build: Callable[[Store], ModelProto], tensor_bytes: int) -> list[str]:
    """Write the model, and return the data files that the old one at `path` named and the new one does not.

    A data file is named after its content, so one rename, the model's, goes from the old pair to the new. Old data
    files are never written into or deleted, since a copy of the old model may name them too.
    """
    if isinstance(path, MemoryFile):
        if tensor_bytes > LARGEST_INSIDE:
            raise UnsupportedError(
                f"{path}: ONNX needs a separate data file for {tensor_bytes:,} bytes of weights, and a file object "
                "has no folder to put that in; save to a path, or as .nw"
            )
        path.write_bytes(build(_TensorStore()).SerializeToString(deterministic=True))
        return []
    with writing(path):
        unused = _data_files_of(path)
    with ExitStack() as undo:
        with replacing(path) as file:
            if tensor_bytes <= LARGEST_INSIDE:
                model = build(_TensorStore())
            else:
                digest = hashlib.sha256()
                build(_TensorStore(digest.update))
                data_path = path.with_name(f"{path.name}.{digest.hexdigest()[:_DIGITS]}.data")
                unused.discard(data_path.name)
                if not data_path.exists():
                    undo.callback(_delete_if_unused, data_path, path)
                with replacing(data_path) as data_file, data_file.open("wb") as stream:
                    model = build(_TensorStore(stream.write, data_path.name))
            file.write_bytes(model.SerializeToString(deterministic=True))
        undo.pop_all()
    return sorted(unused)


def _delete_if_unused(data_path: Path, path: Path) -> None:
    """Delete the data file of a save that failed, unless the model names it: Ctrl-C may come just after the rename."""
    with suppress(OSError):  # a file too many does no harm
        if data_path.name not in _data_files_of(path):
            data_path.unlink()


def _data_files_of(path: Path) -> set[str]:
    """Find the files beside the model at `path` that it names. Searching its bytes spares parsing up to 2 GB."""
    if not (path.is_file() and path.stat().st_size):
        return set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as model:
        entries = {model[found.end() : found.end() + found[1][0]] for found in _LOCATION.finditer(model)}
    return {name for name in map(os.fsdecode, entries) if (path.parent / name).is_file()}


class _TensorStore:
    """A `Store` that keeps tensors inside the model, or passes large ones to `write` for the file at `location`."""

    def __init__(self, write: Callable[[bytes], object] | None = None, location: str = "") -> None:
        self._write, self._location, self._end = write, location, 0

    def __call__(self, proto: TensorProto, array: Array) -> None:
        proto.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        proto.dims.extend(array.shape)
        if self._write is None or array.nbytes < _SMALLEST_OUTSIDE:
            proto.raw_data = array.tobytes()
            return
        padding = -self._end % _ALIGNMENT
        self._write(bytes(padding))
        proto.data_location = TensorProto.EXTERNAL
        for key, value in (("location", self._location), ("offset", self._end + padding), ("length", array.nbytes)):
            proto.external_data.add(key=key, value=str(value))
        for chunk in np.nditer(
            array.view(f"u{array.itemsize}"), ["external_loop", "buffered"], order="C", buffersize=_CHUNK
        ):
            self._write(np.asarray(chunk).tobytes())
        self._end += padding + array.nbytes
