"""Reading and writing model files. No protobuf or flatbuffer object leaves this package."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netwright.core import FileError, INetwork, IStrategy
from netwright.core.errors import not_found
from netwright.layers.control.stand_in import rereaders

if TYPE_CHECKING:
    from netwright.formats.armnn.writing.writer import ArmnnWriter
    from netwright.formats.onnx.writing.writer import OnnxWriter
    from netwright.formats.tflite.writing.writer import TfliteWriter

__all__ = ["ArmnnWriter", "OnnxWriter", "TfliteWriter"]

# By name, so that a format's libraries are imported only when it is used.
_READERS = {
    ".nw": "netwright.strategies.serialization.reader:read_nw",
    ".onnx": "netwright.formats.onnx.reading.reader:read_onnx",
    ".tflite": "netwright.formats.tflite.reading.reader:read_tflite",
    ".armnn": "netwright.formats.armnn.reading.reader:read_armnn",
}
_REREADERS = {
    ".onnx": "netwright.formats.onnx.reading.rereading:reread",
    ".tflite": "netwright.formats.tflite.reading.rereading:reread",
    ".armnn": "netwright.formats.armnn.reading.rereading:reread",
}
_WRITERS = {
    ".nw": "netwright.strategies.serialization.serializer:Serializer",
    ".onnx": "netwright.formats.onnx.writing.writer:OnnxWriter",
    ".tflite": "netwright.formats.tflite.writing.writer:TfliteWriter",
    ".armnn": "netwright.formats.armnn.writing.writer:ArmnnWriter",
}


def _reread(location: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(location)(*arguments)


rereaders.update({suffix: functools.partial(_reread, location) for suffix, location in _REREADERS.items()})


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return next(pkgutil.resolve_name(location) for location in _WRITERS.values() if location.endswith(f":{name}"))


def reader_for(path: Path, **options: Any) -> Callable[[Path], INetwork]:
    """The function that reads files with this suffix, with those of the `options` that it takes."""
    reader = _by_suffix(path, _READERS, "reads")
    known = inspect.signature(reader).parameters
    return functools.partial(reader, **{name: value for name, value in options.items() if name in known})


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
    return pkgutil.resolve_name(location)
