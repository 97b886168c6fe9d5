"""Writes files so that a failure leaves the old one whole, and reports the operating system's errors as ours."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netwright.core.errors import FileError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a temporary file to write, which takes the place of `path` if the block succeeds.

    A new file's mode honours the umask and an old file keeps its own. A symbolic link is followed.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    with writing(path):
        try:
            temporary.touch(exist_ok=False)
            mode = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.chmod(mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Report the operating system's refusal to write `path` as a `FileError`."""
    try:
        yield
    except OSError as error:
        raise FileError(
            f"{path}: cannot be written: {error.strerror or error}; choose a file in a folder that exists, "
            "is writeable and has room"
        ) from error


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Report the operating system's refusal to read `path` as a `FileError`."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror or error}; check the path") from error
