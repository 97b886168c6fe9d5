"""Naming a stock kernel's code without emitting it: by its spec, and by the source that would emit it.

Where there is any doubt that the files on disk are the code that runs, a kernel has no fingerprint.
"""

import enum
import functools
import hashlib
import operator
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs
import numpy as np

from netwright.core import _imported

_PACKAGES = ("netwright.core.", "netwright.layers.", "netwright.backends.")
_EMITTERS = ("netwright.backends.cpu.", "netwright.backends.common.formulas")
_CLOCK_SECONDS = 2  # the coarsest time stamps of a file system

_modules: dict[str, ModuleType] = {}
_namespaces: list[tuple[Mapping[Any, Any], tuple[Any, ...]]] = []


class _NotStockError(Exception):
    pass


def record_stock_code() -> None:
    """Call it once the kernels are imported, so that anything replaced later is noticed."""
    _modules.update({name: module for name, module in sys.modules.copy().items() if name.startswith(_PACKAGES)})
    for name, module in _modules.items():
        if name.startswith(_EMITTERS):
            members = [value for key, value in vars(module).items() if not key.startswith("__")]
            classes = [vars(each) for each in members if isinstance(each, type) and each.__module__ == name]
            tables = [each for each in members if isinstance(each, dict)]
            _namespaces.extend((each, tuple(each.values())) for each in (vars(module), *classes, *tables))


def fingerprint(spec: object) -> str | None:
    is_untouched = all(all(map(operator.is_, now.values(), before)) for now, before in _namespaces)
    try:
        return f"{_stable(spec)} {_source_digest()}" if is_untouched and _source_digest() else None
    except _NotStockError:
        return None


def _stable(value: Any) -> str:
    """The same text in every process, and another for any value that could give other code."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes):
        return repr(value)
    if isinstance(value, np.number | np.bool_):
        return f"{value.dtype}:{value.tobytes().hex()}"
    if kind is not tuple and getattr(_modules.get(kind.__module__), kind.__qualname__, None) is not kind:
        raise _NotStockError
    if isinstance(value, enum.Enum):
        parts = [value.name]
    elif isinstance(value, tuple):
        parts = list(value)
    elif attrs.has(kind):
        parts = [_compared(value, field) for field in attrs.fields(kind) if field.eq]
    else:
        raise _NotStockError
    return f"{kind.__module__}.{kind.__qualname__}({','.join(map(_stable, parts))})"


def _compared(value: Any, field: Any) -> Any:
    part = getattr(value, field.name)
    return field.eq_key(part) if field.eq_key else part


@functools.cache
def _source_digest() -> str | None:
    digest = hashlib.sha256()
    for name, module in sorted(_modules.items()):
        path = Path(module.__file__ or "")
        try:
            source, status = path.read_bytes(), path.stat()
        except OSError:
            return None
        if max(status.st_mtime, status.st_ctime) > _imported.AT - _CLOCK_SECONDS:
            return None
        digest.update(f"{name} {len(source)} ".encode() + source)
    return digest.hexdigest()
