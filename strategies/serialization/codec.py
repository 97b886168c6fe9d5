"""Converts descriptors, tensor types and metadata to JSON data, and back."""

import base64
import contextlib
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

import attrs
import cattrs

from netwright.core import ConstTensor, DataType, INetwork, Quantization, SymbolicDim, TensorInfo, dims, require

T = TypeVar("T")

# The converter is shared, since it compiles a function for each class. Its hooks find the current layer's lists here.
_lists: ContextVar[tuple[list[ConstTensor], list[INetwork]]] = ContextVar("lists")


def encode_parameters(descriptor: object) -> tuple[Any, list[ConstTensor], list[INetwork]]:
    """Return a descriptor as JSON data, with its tensors and networks. The data has their positions in these lists."""
    token = _lists.set(([], []))
    try:
        return _converter().unstructure(descriptor), *_lists.get()
    finally:
        _lists.reset(token)


def decode_parameters(data: Any, kind: type[T], tensors: list[ConstTensor], networks: list[INetwork]) -> T:
    """Make a descriptor of the class `kind` from what `encode_parameters` returned."""
    token = _lists.set((tensors, networks))
    try:
        return _converter().structure(data, kind)
    finally:
        _lists.reset(token)


@functools.cache
def _converter() -> cattrs.Converter:
    """Make the cattrs converter for descriptors. It takes no unknown keys, and coerces no integer, bool or string."""
    converter = cattrs.Converter(forbid_extra_keys=True, detailed_validation=False)
    hooks: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
        ConstTensor: (lambda tensor: _appended(_lists.get()[0], tensor), lambda index: _lists.get()[0][index]),
        INetwork: (lambda network: _appended(_lists.get()[1], network), lambda index: _lists.get()[1][index]),
        TensorInfo: (encode_info, decode_info),
        SymbolicDim: (dims.to_tree, dims.from_tree),
        bytes: (_encode_bytes, base64.b64decode),
        float: (lambda value: value if math.isfinite(value) else str(value), float),
        int: (int, functools.partial(_exactly, int)),
        bool: (bool, functools.partial(_exactly, bool)),
        str: (str, functools.partial(_exactly, str)),
    }
    for kind, (encode, decode) in hooks.items():
        converter.register_unstructure_hook(kind, encode)
        converter.register_structure_hook(kind, _ignoring_type(decode))
    converter.register_structure_hook_func(_is_union, _decode_union)
    return converter


def _decode_union(data: Any, union: Any) -> Any:
    """Decode `data` as the first of a union's types that fits it."""
    if data is None:
        return None
    *others, last = (option for option in typing.get_args(union) if option is not types.NoneType)
    for option in others:
        with contextlib.suppress(TypeError, ValueError):
            return _converter().structure(data, option)
    return _converter().structure(data, last)


def encode_info(info: TensorInfo) -> dict[str, Any]:
    """Return a tensor's type as JSON data."""
    if not info.is_declared:
        return {"undeclared": True}
    data: dict[str, Any] = {"data_type": info.data_type.value, "shape": list(map(dims.to_tree, info.shape))}
    return data | {"quantization": attrs.asdict(info.quantization)} if info.quantization else data


def decode_info(data: Mapping[str, Any]) -> TensorInfo:
    """Make a tensor's type from what `encode_info` returned."""
    if "undeclared" in data:
        return TensorInfo.undeclared()
    quantization = Quantization(**data["quantization"]) if "quantization" in data else None
    return TensorInfo(map(dims.from_tree, data["shape"]), DataType(data["data_type"]), quantization)


def encode_metadata(metadata: Mapping[str, Any], owner: object) -> dict[str, Any]:
    """Return metadata as JSON data, each value marked as bytes or JSON. The error for any other value names `owner`."""
    for key, value in metadata.items():
        require(
            isinstance(key, str) and (isinstance(value, bytes) or _is_json(value)),
            f"the metadata {key!r} of {owner} cannot be saved as it is: keys are strings, and values are bytes or "
            "JSON data (strings, finite numbers, lists, dicts with string keys)",
        )
    return {k: {"bytes": _encode_bytes(v)} if isinstance(v, bytes) else {"json": v} for k, v in metadata.items()}


def decode_metadata(data: Mapping[str, Any]) -> dict[str, Any]:
    """Make metadata from what `encode_metadata` returned."""
    return {k: base64.b64decode(v["bytes"]) if "bytes" in v else v["json"] for k, v in data.items()}


def _is_json(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int | None)


def _encode_bytes(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _appended(items: list[T], item: T) -> int:
    items.append(item)
    return len(items) - 1


def _exactly(kind: type[T], value: object) -> T:
    if not isinstance(value, kind) or type(value) is not kind:
        raise TypeError(f"{value!r:.40} is not of the type {kind.__name__}")
    return value


def _ignoring_type(decode: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda data, _: decode(data)


def _is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Union, types.UnionType)
