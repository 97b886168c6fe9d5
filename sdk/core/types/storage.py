"""Provides the memory behind constants: reads it from files, and makes sure that nobody changes it afterwards."""

import mmap
import os
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from netwright.core.errors import FileError
from netwright.core.files import MemoryFile, PathLike
from netwright.core.types.data_type import Array

LARGEST_READ_WHOLE = 2**30
"""A file of more bytes is mapped into memory, since it may not fit there."""
_SAMPLES, _SAMPLE_BYTES = 1024, 16


class MappedFile:
    """Notices that a file which is mapped into memory has been written to.

    The mapping then shows the new bytes, and reading past a new end kills the process. Renaming or deleting the
    file, or renaming another over it, does no harm.
    """

    def __init__(self, path: PathLike, mapping: mmap.mmap) -> None:
        self._path, self._mapping = path, weakref.ref(mapping)
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._status, self._sample = os.fstat(self._descriptor), self._take_sample()

    def check(self) -> None:
        """Raise a `FileError` if the content has changed."""
        old, new = self._status, os.fstat(self._descriptor)
        is_same = (new.st_size, new.st_mtime_ns) == (old.st_size, old.st_mtime_ns)
        # `cp -p` can restore the modification time. It moves the change time, but so does a mere rename.
        if not is_same or (new.st_ctime_ns != old.st_ctime_ns and self._take_sample() != self._sample):
            raise FileError(
                f"{self._path}: it has been written to since it was loaded, and the weights are mapped from it; load "
                "it again. To update a file that is in use, write a new one and rename it over the old"
            )
        self._status = new

    def _take_sample(self) -> list[bytes]:
        mapping = self._mapping()
        assert mapping is not None, "whoever checks holds an array of the mapping"
        starts = range(0, len(mapping), max(len(mapping) // _SAMPLES, _SAMPLE_BYTES))
        return [mapping[start : start + _SAMPLE_BYTES] for start in starts]


_mapped_files: weakref.WeakKeyDictionary[mmap.mmap, MappedFile] = weakref.WeakKeyDictionary()


def file_bytes(path: PathLike | MemoryFile) -> Array:
    """Read or map a file as read-only bytes. Constants can be views of them without being copied."""
    if isinstance(path, MemoryFile):
        return np.frombuffer(path.read_bytes(), np.uint8)
    if Path(path).stat().st_size <= LARGEST_READ_WHOLE:
        return read_only(np.fromfile(path, np.uint8))
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    mapped_file_of(content)
    return content


def mapped_file_of(array: Array) -> MappedFile | None:
    """The very large file that `array` is a read-only view of, if any. It is watched from the first call on."""
    *views, owner = _holders(array)
    if not isinstance(owner, mmap.mmap) or len(owner) <= LARGEST_READ_WHOLE:
        return None
    if owner not in _mapped_files:
        whole = views[-1]
        if not (
            isinstance(whole, np.memmap) and whole.mode == "r" and whole.filename and Path(whole.filename).exists()
        ):
            return None
        _mapped_files[owner] = MappedFile(whole.filename, owner)
    return _mapped_files[owner]


def frozen(array: Array) -> Array:
    """`array` itself if nobody can change its memory unnoticed, or else a read-only copy, in native byte order."""
    holders = list(_holders(array))
    is_writeable = any(each.flags.writeable for each in holders if isinstance(each, np.ndarray))
    is_private = isinstance(holders[-1], np.ndarray | bytes) or mapped_file_of(array) is not None
    if is_private and not is_writeable and array.dtype.isnative:
        return array
    # The repeats of a broadcast array take no room in the copy either.
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    copy = read_only(distinct.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C"))
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)


def read_only(array: Array) -> Array:
    """Hand over an array whose memory nobody else will change, so that a `ConstTensor` need not copy it."""
    holder: object = array
    while isinstance(holder, np.ndarray):
        holder.flags.writeable = False
        holder = holder.base
    return array


def _holders(array: Array) -> Iterator[object]:
    """The array, what it is a view of, and so on to the owner of the memory."""
    holder: object = array
    while holder is not None:
        yield holder
        holder = holder.obj if isinstance(holder, memoryview) else getattr(holder, "base", None)
