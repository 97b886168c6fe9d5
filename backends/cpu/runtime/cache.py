"""Keeps compiled code on disk. Whatever goes wrong here only means that it is compiled again."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

VARIABLE = "NETWRIGHT_CACHE_DIR"
"""Moves the cache; set to nothing, it turns the cache off."""
_MOST_BYTES = 128 * 2**20
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache:
    """A bounded folder with a file for each key, which starts with a checksum. Those unused for longest go first."""

    def __init__(self, folder: Path, most_bytes: int = _MOST_BYTES) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._room = 0  # what this process may write before it measures the folder again

    def get(self, key: str, make: Callable[[], bytes]) -> bytes:
        """Return what is stored under `key`. If that is missing or doubtful, call `make` and store its result."""
        path = self._folder / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)
        with contextlib.suppress(OSError):
            if (stored := _read(path)) is not None:
                return stored
        data = make()
        with contextlib.suppress(OSError):
            self._write(path, data)
        return data

    def _write(self, path: Path, data: bytes) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(self._folder.stat()):
            return
        self._room -= len(data) + _CHECKSUM_BYTES
        descriptor, name = tempfile.mkstemp(_SUFFIX, dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(path, data) + data)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
            if self._room < 0:
                self._trim()

    def _trim(self) -> None:
        self._room = self._most_bytes // 8
        files = []
        for path in self._folder.glob("*" + _SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another process is trimming too
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        total = self._room
        for _, size, path in sorted(files, reverse=True):
            if (total := total + size) > self._most_bytes:
                path.unlink(missing_ok=True)


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """Return what `make` gives, or gave in any process of this user's that used the same key."""
    cache = _cache_at(os.environ.get(VARIABLE))
    return cache.get(key, make) if cache else make()


@functools.cache
def _cache_at(setting: str | None) -> DiskCache | None:
    """The cache that the environment asks for, or None if it is turned off or the user has no home folder.

    A shared folder is no substitute for a home, since the code will be run.
    """
    try:
        if setting is not None:
            return DiskCache(Path(setting).absolute() / "kernels") if setting else None
        folder = platformdirs.user_cache_path("netwright", appauthor=False)
    except (OSError, RuntimeError):
        return None
    # Without a home, older releases of platformdirs leave the `~` in the path.
    return DiskCache(folder / "kernels") if folder.is_absolute() else None


def _read(path: Path) -> bytes | None:
    with path.open("rb") as file:
        content = file.read() if _is_private(os.fstat(file.fileno())) else b""
    checksum, data = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, data):
        return None
    with contextlib.suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return data


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether nobody else could have written the file or folder. It matters because the code will be run."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
