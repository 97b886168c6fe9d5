"""Names a stock kernel's code without emitting it, since emitting would take most of a warm start.

    fingerprint = the spec as text + a digest of the source files that could take part in emitting it

A kernel has no fingerprint, and is known by its emitted IR instead, if its spec holds any class of the user's, or if
the files on disk may not be the ones that this process read. Code that is replaced in memory is not noticed.
"""

import enum
import functools
import hashlib
import sys
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from netwright import backends, core, layers

_PACKAGES = backends, layers, core  # all that a backend can import
_CLOCK_SECONDS = 2  # the coarsest time stamps of a file system


class _NotStockError(Exception):
    pass


def fingerprint(spec: object) -> str | None:
    """The key of a stock kernel in the disk cache, or None if only its IR can tell what it is."""
    try:
        return (digest := _source_digest()) and f"{_as_text(spec)} {digest}"
    except _NotStockError:
        return None


def _as_text(value: Any) -> str:
    """Spell out what takes part in a value's equality. Unlike `repr`, it is exact, and the same in every process."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes):
        return repr(value)
    if kind is core.SymbolicDim:
        return f"size({value!r})"
    if isinstance(value, np.number | np.bool_):
        return f"{value.dtype}:{value.tobytes().hex()}"
    if kind is not tuple and not _is_stock(kind):
        raise _NotStockError
    if isinstance(value, enum.Enum):
        parts = [value.name]
    elif isinstance(value, tuple):
        parts = list(value)
    elif attrs.has(kind):
        parts = [_compared(value, field) for field in attrs.fields(kind) if field.eq]
    else:
        raise _NotStockError
    return f"{kind.__module__}.{kind.__qualname__}({','.join(map(_as_text, parts))})"


def _compared(value: Any, field: Any) -> Any:
    part = getattr(value, field.name)
    return field.eq_key(part) if field.eq_key else part


def _is_stock(kind: type) -> bool:
    """Whether the digested source defines this very class. A subclass may bear its parent's names."""
    is_digested = any(kind.__module__.startswith(f"{package.__name__}.") for package in _PACKAGES)
    return is_digested and getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind


@functools.cache
def _source_digest() -> str | None:
    """Hash the packages' source files. It is None if they cannot be read, or one has changed since the import."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        folder = Path(package.__path__[0])
        for path in sorted({folder / "__init__.py", *folder.rglob("*.py")}, key=str):  # a frozen program has none
            try:
                source, status = path.read_bytes(), path.stat()
            except OSError:
                return None
            if max(status.st_mtime, status.st_ctime) > core.IMPORT_TIME - _CLOCK_SECONDS:
                return None  # the old code would be stored under the new source's name
            digest.update(f"{path.name} {len(source)} ".encode() + source)
    return digest.hexdigest()
