"""Handles files on disk or in memory: a failed write leaves the old one whole, and the system's errors become ours."""

import io
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import overload

from netwright.core.errors import FileError

PathLike = str | os.PathLike[str]


class MemoryFile:
    """A file's content in memory, with the members of `Path` that the stock readers and writers use.

    Messages call it by its `label`.
    """

    def __init__(self, label: str, content: bytes = b"") -> None:
        self._label, self.name, self.suffix = label, Path(label).name, Path(label).suffix
        self.write_bytes(content)

    def __str__(self) -> str:
        return self._label

    def read_bytes(self) -> bytes:
        """Return the content, without copying it."""
        return self._stream.getvalue()

    def write_bytes(self, content: bytes | memoryview) -> None:
        """Replace the content. Bytes are not copied."""
        self._stream = io.BytesIO(content)

    def open(self, mode: str) -> AbstractContextManager[io.BytesIO]:
        """Give a binary stream from the start of the content, for one user at a time."""
        if "w" in mode:
            self.write_bytes(b"")
        self._stream.seek(0)
        return nullcontext(self._stream)


ModelFile = Path | MemoryFile


def model_file(path: PathLike | MemoryFile) -> ModelFile:
    """Make a `Path` of anything but a file in memory."""
    return path if isinstance(path, MemoryFile) else Path(path)


@overload
def replacing(path: PathLike) -> AbstractContextManager[Path]: ...
@overload
def replacing(path: MemoryFile) -> AbstractContextManager[MemoryFile]: ...
def replacing(path: PathLike | MemoryFile) -> AbstractContextManager[ModelFile]:
    """Give a temporary file to write, which takes the place of `path` if the block succeeds.

    A new file's mode honours the umask and an old file keeps its own. A symbolic link is followed. A file in memory is
    written as it is.
    """
    return nullcontext(path) if isinstance(path, MemoryFile) else _replacing_on_disk(path)


@contextmanager
def _replacing_on_disk(path: PathLike) -> Iterator[Path]:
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
def writing(path: PathLike | MemoryFile) -> Iterator[None]:
    """Report the operating system's refusal to write `path` as a `FileError`."""
    try:
        yield
    except OSError as error:
        raise FileError(
            f"{path}: cannot be written: {error.strerror or error}; choose a file in a folder that exists, "
            "is writeable and has room"
        ) from error


@contextmanager
def reading(path: PathLike | MemoryFile) -> Iterator[None]:
    """Report the operating system's refusal to read `path` as a `FileError`."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror or error}; check the path") from error
