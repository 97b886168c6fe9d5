"""The files, such as labels, that TFLite's metadata tools append to a model as a zip archive."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netwright.core import FileError

PREFIX = "tflite.file."
"""Before a file's name, its key in `network.metadata`."""


def read_attachments(path: Path) -> dict[str, bytes]:
    try:
        if not zipfile.is_zipfile(path):
            return {}
        with zipfile.ZipFile(path) as archive:
            return {f"{PREFIX}{name}": archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError, ValueError, EOFError) as error:
        raise FileError(f"{path}: the files appended to it are damaged ({error}); download it again") from error


def append_attachments(path: Path, metadata: Mapping[str, Any]) -> None:
    if files := {key.removeprefix(PREFIX): value for key, value in metadata.items() if is_attachment(key, value)}:
        with path.open("rb+") as file:
            file.seek(0, 2)
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in files.items():
                    archive.writestr(zipfile.ZipInfo(name), content)  # a ZipInfo has a fixed date


def is_attachment(key: str, value: Any) -> bool:
    return key.startswith(PREFIX) and isinstance(value, bytes | str)
