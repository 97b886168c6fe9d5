"""Keeps constants in the form that a backend's kernels read, once for all the plans and run contexts of a model."""

import weakref
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import attrs
import numpy as np

from netwright.core import Array
from netwright.core.locks import Lock, delaying_forks

T = TypeVar("T")
Packing = Callable[[Array], Array]
"""Rearranges a constant for a kernel. Packings that compare equal must give the same result."""


@attrs.frozen(eq=False)
class Packed(Generic[T]):
    """A rearranged constant in a backend's memory. It stays in the cache for as long as a workload holds this."""

    stored: T
    source: Array
    """Held so that no other data takes its address, which is the key."""


class ConstantCache(Generic[T]):
    """Packs and stores each constant once. `store` copies an array into the backend's memory."""

    def __init__(self, store: Callable[[Array], T]) -> None:
        self._store, self._lock = store, Lock()
        self._entries: weakref.WeakValueDictionary[Hashable, Packed[T]] = weakref.WeakValueDictionary()

    def get(self, constant: Array, packing: Packing) -> Packed[T]:
        """The entry for `store(packing(constant))`. If either fails, nothing is kept."""
        key = constant.ctypes.data, constant.shape, constant.strides, constant.dtype, packing
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                with delaying_forks():  # it may use BLAS
                    values = np.asarray(packing(constant))
                entry = self._entries[key] = Packed(self._store(values), constant)
            return entry

    def __len__(self) -> int:
        return len(self._entries)
