"""Converts ONNX's types and stored tensors to ours, and our types back."""

import copy
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from netwright import layers as L
from netwright.core import (
    UNKNOWN,
    Array,
    ConstTensor,
    DataType,
    Dim,
    FileError,
    OutputSlot,
    Quantization,
    TensorInfo,
    UnsupportedError,
    dims,
    require,
)
from netwright.core.files import MemoryFile, ModelFile
from netwright.core.limits import check_tensor, reserve
from netwright.core.types.storage import file_bytes, read_only
from netwright.formats.common.errors import LFS_POINTER

TOKEN_BYTES = 16
"""The length of a `raw_data` that may stand for data which was read apart."""
_NO_NAMES = ("-1", "none", "null", "nil", "unk", "unknown", "undefined", "dyn", "dynamic", "any")
"""What exporters write, beside "?" and the like, for sizes that have nothing to do with each other."""


def data_type_of(element_type: int) -> DataType:
    """Return our type for a `TensorProto.DataType`, or raise `UnsupportedError`."""
    if element_type not in helper.get_all_tensor_dtypes():
        raise UnsupportedError("its element type is not stated")
    name = helper.tensor_dtype_to_np_dtype(element_type).name
    if name not in DataType.__members__.values():
        raise UnsupportedError(
            f"it holds {TensorProto.DataType.Name(element_type).lower()}, a type that Netwright lacks"
        )
    return DataType(name)


def info_of(proto: TypeProto, known: Mapping[str, Dim] | None = None) -> TensorInfo:
    """Return our form of a declared type, or raise `UnsupportedError`. `known` resolves the names of dimensions."""
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        raise UnsupportedError(f"it is of {kind.replace('_', ' ')}, not a tensor" if kind else "its type is not stated")
    data_type = data_type_of(proto.tensor_type.elem_type)
    if not proto.tensor_type.HasField("shape"):
        raise UnsupportedError("its rank is not stated")
    return TensorInfo([_dim_of(dim, known or {}) for dim in proto.tensor_type.shape.dim], data_type)


def _dim_of(dim: onnx.TensorShapeProto.Dimension, known: Mapping[str, Dim]) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else UNKNOWN
    if dim.dim_param.lower() in _NO_NAMES or not any(map(str.isalnum, dim.dim_param)):
        return UNKNOWN
    return known.get(dim.dim_param, dims.as_dim(dim.dim_param))


def type_proto(info: TensorInfo) -> TypeProto:
    """Return ONNX's form of a type. An expression over names becomes one name."""
    shape = [dim if isinstance(dim, int) else None if dim is UNKNOWN else dim.name or str(dim) for dim in info.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(info.data_type.numpy), shape)


class TensorReader:
    """Reads the tensors of one model file, and each of its external data files once.

    `payloads` has the data of the tensors whose `raw_data` is only a token for it.
    """

    def __init__(self, path: ModelFile, payloads: Mapping[bytes, Array]) -> None:
        self._path, self._payloads = path, payloads
        self._data_files: dict[str, Array] = {}

    def read(self, proto: TensorProto | SparseTensorProto) -> ConstTensor:
        """Read a tensor, wherever its data is stored. A sparse one is made dense."""
        array = self._sparse(proto) if isinstance(proto, SparseTensorProto) else self._dense(proto)
        return ConstTensor(read_only(array))

    def with_own_data(self, proto: TensorProto) -> TensorProto:
        """Return the proto with its data inside it, whatever its type."""
        if proto.data_location != TensorProto.EXTERNAL:
            if (payload := self._payloads.get(proto.raw_data)) is not None:
                proto = copy.copy(proto)
                proto.raw_data = payload.tobytes()
            return proto
        data = self._external(proto, None).tobytes()
        return TensorProto(name=proto.name, dims=proto.dims, data_type=proto.data_type, raw_data=data)

    def _dense(self, proto: TensorProto) -> Array:
        dtype, shape = data_type_of(proto.data_type).numpy, tuple(proto.dims)
        require(min(shape, default=0) >= 0, f"its shape {list(shape)} has a negative size")
        check_tensor(shape, dtype.itemsize)
        size = math.prod(shape) * dtype.itemsize
        if proto.data_location == TensorProto.EXTERNAL:
            data = self._external(proto, size)
        elif proto.HasField("raw_data"):
            data = self._raw(proto.raw_data)
        else:
            return numpy_helper.to_array(proto)
        require(data.size == size, f"it has {data.size} bytes of data, but {dtype}{list(shape)} takes {size}")
        return np.require(data.view(dtype), requirements="A").reshape(shape)

    def _raw(self, raw_data: bytes) -> Array:
        payload = self._payloads.get(raw_data) if len(raw_data) == TOKEN_BYTES else None
        return np.frombuffer(raw_data, np.uint8) if payload is None else payload

    def _sparse(self, proto: SparseTensorProto) -> Array:
        values, indices = self._dense(proto.values), self._dense(proto.indices)
        require(indices.min(initial=0) >= 0, "it has a negative index")
        check_tensor(proto.dims, values.itemsize)
        reserve(math.prod(proto.dims) * values.itemsize, "a sparse tensor made dense")
        dense = np.zeros(tuple(proto.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense

    def _external(self, proto: TensorProto, size: int | None) -> Array:
        """Return a tensor's bytes from its data file. Without a stated length or a `size`, they run to its end."""
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or size or 0)
        require(min(offset, length) >= 0, f"its offset or length in {location!r} is negative")
        if size == 0:
            return np.zeros(0, np.uint8)
        if location not in self._data_files:
            self._data_files[location] = self._read_data_file(location)
        data = self._data_files[location][offset:][: length or None]
        require(data.size >= length, f"its data file {location!r} is cut short")
        return data

    def _read_data_file(self, location: str) -> Array:
        data = file_bytes(self._beside_model(location))
        require(data.size, f"its data file {location!r} is empty")
        is_pointer = re.match(LFS_POINTER, data[:64].tobytes())
        require(not is_pointer, f"its data file {location!r} is a Git LFS pointer, which `git lfs pull` replaces")
        return data

    def _beside_model(self, location: str) -> Path:
        """Find a data file, and refuse one that lies outside the model's folder."""
        if isinstance(self._path, MemoryFile):
            raise FileError(
                f"{self._path}: its weights are in the data file {location!r}, and a model in memory has no folder to "
                "find that in; give `load` the model's path, or a ModelProto with its data, as `onnx.load` returns"
            )
        folder = Path(os.path.realpath(self._path.parent))
        named, target = Path(os.path.normpath(folder / location)), Path(os.path.realpath(folder / location))
        # A download cache links both the model and its data to files in one other folder.
        is_cached = named.is_relative_to(folder) and target.parent == Path(os.path.realpath(self._path)).parent
        require(target.is_relative_to(folder) or is_cached, f"its data file {location!r} is outside the model's folder")
        require(target.is_file(), f"its data file {location!r} is missing from the model's folder")
        return target


def with_quantization(slot: OutputSlot, quantization: Quantization) -> OutputSlot:
    """Attach a quantization to plain integers, which is all that ONNX has.

    If they come from a Reinterpret that dropped the same one, its input is returned, so that a chain of quantized
    layers stays unbroken.
    """
    if slot.constant is not None:
        return slot.network.add_constant(ConstTensor(slot.constant, quantization))
    source = slot.layer.inputs[0].source if isinstance(slot.layer.descriptor, L.ReinterpretDescriptor) else None
    if source is not None and source.info.quantization == quantization:
        return source
    return L.reinterpret(slot, quantization)
