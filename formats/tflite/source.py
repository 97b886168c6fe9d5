"""The file that is being read, and errors that name it."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netwright.core import FileError, NetwrightError, UnsupportedError, ValidationError
from netwright.core.files import reading
from netwright.formats.tflite.schema import File

_IDENTIFIER = b"TFL3"
# What flatbuffers, NumPy and our own checks raise when a file's numbers make no sense.
_SYMPTOMS = (NetwrightError, ValueError, TypeError, LookupError, ArithmeticError, MemoryError, struct.error)


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        remedy = "download or convert it again"
        with reading(path), path.open("rb") as stream:
            if stream.read(8)[4:] != _IDENTIFIER:
                raise FileError(f"{path}: is empty or not a TFLite model, as it lacks the mark TFL3; {remedy}")
            content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            self.file = File(content)
        except (*_SYMPTOMS, AttributeError) as error:
            cause = error if isinstance(error, NetwrightError) else "a table points outside it"
            raise FileError(f"{path}: is cut short or damaged: {cause}; {remedy}") from error

    @contextmanager
    def blaming(self, part: str) -> Iterator[None]:
        """Report whatever goes wrong inside as a fault in this part of the file."""
        try:
            yield
        except (FileError, UnsupportedError):
            raise
        except _SYMPTOMS as error:
            cause = "; ".join(fault.cause for fault in error.faults) if isinstance(error, ValidationError) else error
            raise FileError(f"{self.path}: {part}: {cause}; repair the file, or convert the model again") from error
