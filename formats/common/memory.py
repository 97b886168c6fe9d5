"""Moves models between files in memory and the caller's bytes, file objects and protos."""

import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from netwright.core import FileError, InvalidArgumentError, require
from netwright.core.files import MemoryFile, ModelFile

_CHUNK = 1 << 20


class ParsedModel(MemoryFile):
    """An ONNX `ModelProto`. Our reader takes `proto` as it is, since one of over 2 GB cannot be serialized."""

    def __init__(self, proto: Any, label: str = "<ModelProto>", *, keeps_weights: bool = False) -> None:
        super().__init__(label)
        self.proto = proto
        self.keeps_weights = keeps_weights
        """Whether weights keep their names and the order of their axes, at the price of a Transpose layer."""

    def read_bytes(self) -> bytes:
        return bytes(self.proto.SerializeToString())


def source_file(source: Any) -> ModelFile:
    """Return the file that `load` reads for its first argument."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return MemoryFile("<bytes>", bytes(source))  # which copies only what the caller could change
    if isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ())):  # whoever has one has imported onnx
        return ParsedModel(source)
    kinds = "the path of a file, bytes, a binary file or an ONNX ModelProto"
    require(callable(getattr(source, "read", None)), f"expected {kinds}, not {type(source).__name__}")
    with _using(source, "read", "rb"):
        content = source.read()
        if content is None:
            raise BlockingIOError("it has no data yet, and does not wait for any")
        return MemoryFile(label_of(source), bytes(content))


def write_to(stream: Any, content: bytes) -> None:
    """Write all of `content` to a file object, and flush it.

    A raw stream may take only a part at a time. `io.BufferedWriter` knows that, but closes the stream after an error.
    """
    done = 0
    with _using(stream, "written", "wb"):
        while chunk := content[done : done + _CHUNK]:
            count = stream.write(chunk)
            if not count and isinstance(stream, io.RawIOBase):
                raise BlockingIOError("it takes no more data now, and does not wait")
            done += count or len(chunk)  # not every file object counts
        if hasattr(stream, "flush"):
            stream.flush()


def label_of(stream: object) -> str:
    """Return what messages call a file object. Its `name` may be missing, or the number of a descriptor."""
    name = getattr(stream, "name", None)
    return os.fsdecode(name) if name and isinstance(name, str | bytes | os.PathLike) else f"<{type(stream).__name__}>"


@contextmanager
def _using(stream: object, verb: str, mode: str) -> Iterator[None]:
    """Report a file object's failures as ours."""
    heading, remedy = f"{label_of(stream)}: cannot be {verb}", f"give a file that is open in the mode {mode!r}"
    if isinstance(stream, io.TextIOBase) or isinstance(getattr(stream, "encoding", None), str):
        raise InvalidArgumentError(f"{heading}: it is open for text; {remedy}")
    try:
        yield
    except (TypeError, ValueError) as error:  # also for a file that is closed, or open for the other direction
        raise InvalidArgumentError(f"{heading} ({type(error).__name__}: {error}); {remedy}") from error
    except Exception as error:  # a decompressor or a connection raises errors of its own
        raise FileError(f"{heading} ({type(error).__name__}: {error}); check the stream, and try again") from error


@contextmanager
def temporary_path(file: MemoryFile, suffix: str) -> Iterator[Path]:
    """Give a path in an empty folder, for a function that needs a real one. Its errors name `file` instead."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, f"model{suffix}")
        try:
            yield path
        except Exception as error:
            parts = (str(each) if isinstance(each, Path) else each for each in error.args)
            error.args = tuple(each.replace(str(path), str(file)) if isinstance(each, str) else each for each in parts)
            raise
