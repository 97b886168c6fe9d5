"""Saving a model, with its tensors inside it or in a data file beside it."""

import functools
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto, helper

from netwright.core import Array
from netwright.core.files import replacing
from netwright.formats.onnx.writing.protos import Store

LARGEST_INSIDE = 2**31 - 2**26
"""The bytes of tensors that a model's own file takes. Protobuf stops at 2 GB, and the graph needs room too."""
_SMALLEST_OUTSIDE = 1024  # shape inference reads small tensors, and only from inside
_ALIGNMENT = 4096  # so that runtimes can map each tensor
_CHUNK = 1 << 20


def save_model(path: Path, build: Callable[[Store], ModelProto], tensor_bytes: int) -> None:
    """Old files are replaced and never written into, so a network that is mapped from them stays whole."""
    if tensor_bytes <= LARGEST_INSIDE:
        with replacing(path) as file:
            file.write_bytes(build(_store_inside).SerializeToString(deterministic=True))
        return
    data_path = path.with_name(f"{path.name}.data")
    target = Path(os.path.realpath(data_path))
    old_data, had_data = target.with_name(f".{secrets.token_hex(8)}.old"), os.path.lexists(target)
    try:
        with replacing(path) as file, replacing(data_path) as data_file:
            with data_file.open("wb") as stream:
                model = build(functools.partial(_store_outside, stream, data_path.name))
                stream.flush()
                os.fsync(stream.fileno())
            file.write_bytes(model.SerializeToString(deterministic=True))
            if target.is_file():
                target.replace(old_data)  # until the model is replaced too
    except BaseException:
        if old_data.exists():
            old_data.replace(target)
        elif not had_data and os.path.lexists(target):
            target.unlink()
        raise
    old_data.unlink(missing_ok=True)


def _describe(proto: TensorProto, array: Array) -> None:
    proto.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    proto.dims.extend(array.shape)


def _store_inside(proto: TensorProto, array: Array) -> None:
    _describe(proto, array)
    proto.raw_data = array.tobytes()


def _store_outside(stream: BinaryIO, location: str, proto: TensorProto, array: Array) -> None:
    if array.nbytes < _SMALLEST_OUTSIDE:
        _store_inside(proto, array)
        return
    _describe(proto, array)
    stream.write(bytes(-stream.tell() % _ALIGNMENT))
    proto.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", stream.tell()), ("length", array.nbytes)):
        proto.external_data.add(key=key, value=str(value))
    for chunk in np.nditer(
        array.view(f"u{array.itemsize}"), ["external_loop", "buffered"], order="C", buffersize=_CHUNK
    ):
        stream.write(np.asarray(chunk).tobytes())
