"""Saving a model, with its tensors inside it or in a data file beside it."""

import glob
import hashlib
import mmap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from netwright.core import Array
from netwright.core.files import replacing, writing
from netwright.formats.onnx.writing.protos import Store

LARGEST_INSIDE = 2**31 - 2**26
"""The bytes of tensors that a model's own file takes. Protobuf stops at 2 GB, and the graph needs room too."""
_SMALLEST_OUTSIDE = 1024  # shape inference reads small tensors, and only from inside
_ALIGNMENT = 4096  # so that runtimes can map each tensor
_CHUNK = 1 << 20
_DIGITS = 16


def save_model(path: Path, build: Callable[[Store], ModelProto], tensor_bytes: int) -> None:
    """A data file is named after its content, so one rename, the model's, goes from the old pair to the new.

    Old files are never written into, so a network that is mapped from them stays whole.
    """
    with writing(path):
        ours = _data_files_of(path)
    try:
        with replacing(path) as file:
            if tensor_bytes <= LARGEST_INSIDE:
                model = build(_store_inside)
            else:
                digest = hashlib.sha256()
                build(_OutsideStore(digest.update, ""))
                data_path = path.with_name(f"{path.name}.{digest.hexdigest()[:_DIGITS]}.data")
                if not data_path.exists():
                    ours.add(data_path)
                with replacing(data_path) as data_file, data_file.open("wb") as stream:
                    model = build(_OutsideStore(stream.write, data_path.name))
            file.write_bytes(model.SerializeToString(deterministic=True))
    finally:
        with suppress(OSError):  # a file too many does no harm
            for unused in ours - _data_files_of(path):
                unused.unlink(missing_ok=True)


def _data_files_of(path: Path) -> set[Path]:
    """Those of this writer's that the model at `path` names. Another may serve a model that has been renamed."""
    found = list(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * _DIGITS}.data"))
    if not (found and path.is_file() and path.stat().st_size):
        return set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as model:
        return {each for each in found if model.find(each.name.encode(errors="replace")) >= 0}


def _describe(proto: TensorProto, array: Array) -> None:
    proto.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    proto.dims.extend(array.shape)


def _store_inside(proto: TensorProto, array: Array) -> None:
    _describe(proto, array)
    proto.raw_data = array.tobytes()


class _OutsideStore:
    def __init__(self, write: Callable[[bytes], object], location: str) -> None:
        self._write, self._location, self._end = write, location, 0

    def __call__(self, proto: TensorProto, array: Array) -> None:
        if array.nbytes < _SMALLEST_OUTSIDE:
            _store_inside(proto, array)
            return
        _describe(proto, array)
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
