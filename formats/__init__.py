"""Reads and writes model files, and registers the four stock formats.

Their functions are registered by name, so that a format's libraries are imported only when it is used. No protobuf or
flatbuffer object leaves this package.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from netwright.formats.registry import register_format

if TYPE_CHECKING:
    from netwright.formats.armnn.writing.writer import ArmnnWriter
    from netwright.formats.onnx.writing.writer import OnnxWriter
    from netwright.formats.tflite.writing.writer import TfliteWriter

__all__ = ["ArmnnWriter", "OnnxWriter", "TfliteWriter"]

_WRITER_CLASSES = {
    "ArmnnWriter": "netwright.formats.armnn.writing.writer:ArmnnWriter",
    "OnnxWriter": "netwright.formats.onnx.writing.writer:OnnxWriter",
    "TfliteWriter": "netwright.formats.tflite.writing.writer:TfliteWriter",
}

register_format(
    ".nw",
    reader="netwright.strategies.serialization.reader:read_nw",
    writer="netwright.strategies.serialization.serializer:Serializer",
)
register_format(
    ".onnx",
    reader="netwright.formats.onnx.reading.reader:read_onnx",
    writer=_WRITER_CLASSES["OnnxWriter"],
    rereader="netwright.formats.onnx.reading.rereading:reread",
)
register_format(
    ".tflite",
    reader="netwright.formats.tflite.reading.reader:read_tflite",
    writer=_WRITER_CLASSES["TfliteWriter"],
    rereader="netwright.formats.tflite.reading.rereading:reread",
)
register_format(
    ".armnn",
    reader="netwright.formats.armnn.reading.reader:read_armnn",
    writer=_WRITER_CLASSES["ArmnnWriter"],
    rereader="netwright.formats.armnn.reading.rereading:reread",
)


def __getattr__(name: str) -> Any:
    if name not in _WRITER_CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_WRITER_CLASSES[name])
