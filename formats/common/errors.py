"""Turns whatever goes wrong while reading a file into an error that names the file and the part at fault."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from netwright.core import FileError, NetwrightError, UnsupportedError, ValidationError
from netwright.core.files import ModelFile
from netwright.core.limits import OverLimit
from netwright.core.origin import originating_from

SYMPTOMS = (NetwrightError, ValueError, TypeError, LookupError, ArithmeticError, struct.error)
"""What NumPy and our own checks raise when a file's numbers make no sense."""
LFS_POINTER = rb"version https://(git-lfs|hawser)\.github\.com/spec/"
"""Matches the start of the small text that Git LFS leaves in place of a file that it has not fetched."""


@contextmanager
def reading_part(path: ModelFile, part: str, *more_symptoms: type[Exception]) -> Iterator[None]:
    """Make this part of the file the origin of the layers added inside, and report any error as a fault in it."""
    try:
        with originating_from(f"{path.name}: {part}"):
            yield
    except (FileError, UnsupportedError):
        raise
    except OverLimit as error:
        error.part = error.part or part
        raise
    except SYMPTOMS + more_symptoms as error:
        cause = "; ".join(fault.cause for fault in error.faults) if isinstance(error, ValidationError) else error
        raise FileError(f"{path}: {part}: {cause}; repair the file, or export the model again") from error
