"""Turns whatever goes wrong while reading a file into an error that names the file and the part at fault."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netwright.core import FileError, NetwrightError, UnsupportedError, ValidationError
from netwright.core.limits import OverLimit

SYMPTOMS = (NetwrightError, ValueError, TypeError, LookupError, ArithmeticError)
"""What NumPy and our own checks raise when a file's numbers make no sense."""
LFS_POINTER = rb"version https://(git-lfs|hawser)\.github\.com/spec/"
"""Matches the start of the small text that Git LFS leaves in place of a file that it has not fetched."""


def invalid(path: Path, part: str, cause: object) -> FileError:
    return FileError(f"{path}: {part}: {cause}; repair the file, or export the model again")


@contextmanager
def blaming(path: Path, part: str, *more_symptoms: type[Exception]) -> Iterator[None]:
    """Report whatever goes wrong inside as a fault in this part of the file."""
    try:
        yield
    except (FileError, UnsupportedError):
        raise
    except OverLimit as error:
        error.part = error.part or part
        raise
    except ValidationError as error:
        raise invalid(path, part, "; ".join(fault.cause for fault in error.faults)) from error
    except SYMPTOMS + more_symptoms as error:
        raise invalid(path, part, error) from error
