"""Reads and writes the files, such as labels, that TFLite's metadata tools append to a model as a zip archive."""

import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

from netwright.core import FileError, require
from netwright.core.files import ModelFile
from netwright.core.limits import reserve

PREFIX = "tflite.file."
"""Before a file's name, its key in `network.metadata`."""


def read_attachments(path: ModelFile) -> dict[str, bytes]:
    """Read the appended files as entries of `network.metadata`."""
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                return {}
            with zipfile.ZipFile(file) as archive:
                entries = archive.infolist()
                reserve(sum(entry.file_size for entry in entries), "the files appended to it")
                return {f"{PREFIX}{entry.filename}": _content(archive, entry) for entry in entries}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError, OSError, OverflowError) as error:
        raise FileError(f"{path}: the files appended to it are damaged ({error}); download it again") from error


def _content(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """Unpack no more than the entry declares. With other methods than TFLite's two, Python cannot stop there."""
    is_known = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(is_known, f"{entry.filename!r} is neither stored nor deflated")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)


def append_attachments(path: ModelFile, metadata: Mapping[str, Any]) -> None:
    """Append the files in a network's metadata to a written model."""
    if files := {key.removeprefix(PREFIX): value for key, value in metadata.items() if is_attachment(key, value)}:
        with path.open("rb+") as file:
            file.seek(0, 2)
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in files.items():
                    archive.writestr(zipfile.ZipInfo(name), content)  # a ZipInfo has a fixed date


def is_attachment(key: str, value: Any) -> bool:
    """Whether an entry of `network.metadata` is an appended file."""
    return key.startswith(PREFIX) and isinstance(value, bytes | str)
