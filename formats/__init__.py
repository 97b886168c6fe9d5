"""Reading and writing model files. No protobuf or flatbuffer object leaves this package."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from netwright.core import FileError, INetwork, IStrategy
from netwright.core.errors import not_found

__all__ = ["reader_for", "writer_for"]

# By name, so that a format's libraries are imported only when it is used.
_READERS = {
    ".nw": "netwright.strategies.serialization.reader:read_nw",
    ".onnx": "netwright.formats.onnx.reader:read_onnx",
    ".tflite": "netwright.formats.tflite.reader:read_tflite",
    ".armnn": "netwright.formats.armnn.reader:read_armnn",
}
_WRITERS = {
    ".nw": "netwright.strategies.serialization.serializer:Serializer",
    ".onnx": "netwright.formats.onnx.writer:OnnxWriter",
    ".tflite": "netwright.formats.tflite.writer:TfliteWriter",
    ".armnn": "netwright.formats.armnn.writer:ArmnnWriter",
}


def reader_for(path: Path) -> Callable[[Path], INetwork]:
    """The function that reads files with this suffix."""
    reader: Callable[[Path], INetwork] = _by_suffix(path, _READERS, "reads")
    return reader


def writer_for(path: Path, **options: Any) -> IStrategy:
    """The strategy that writes a network to `path`."""
    writer_class = _by_suffix(path, _WRITERS, "writes")
    _, *known = inspect.signature(writer_class).parameters
    if unknown := [name for name in options if name not in known]:
        raise not_found(f"option of {path.suffix.lower()} files named", unknown[0], known)
    writer: IStrategy = writer_class(path, **options)
    return writer


def _by_suffix(path: Path, table: Mapping[str, str], verb: str) -> Any:
    if path.is_dir():
        raise FileError(f"{path}: cannot be {'read' if table is _READERS else 'written'}: it is a folder; name a file")
    if (location := table.get(path.suffix.lower())) is None:
        raise FileError(
            f"{path}: the suffix picks the format, and Netwright {verb} {', '.join(table)}; use one of these"
        )
    module, _, name = location.partition(":")
    return getattr(import_module(module), name)
