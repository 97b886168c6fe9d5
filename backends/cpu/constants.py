"""Constants in the form that kernels read, shared by all the plans and run contexts of a model."""

import weakref
from collections.abc import Callable, Hashable

import attrs
import numpy as np

from netwright.core import Array, TensorInfo
from netwright.core.locks import Lock, delaying_forks
from netwright.core.runtime.handles import HOST_MEMORY

Packing = Callable[[Array], Array]
"""Rearranges a constant. Packings that compare equal must give the same result."""


@attrs.frozen(eq=False)
class Packed:
    array: Array
    source: Array
    """Held so that no other data takes its address, which is the key."""


class PackedConstants:
    """An entry lasts for as long as a workload holds it."""

    def __init__(self) -> None:
        self._entries: weakref.WeakValueDictionary[Hashable, Packed] = weakref.WeakValueDictionary()
        self._lock = Lock()

    def get(self, constant: Array, packing: Packing) -> Packed:
        key = constant.ctypes.data, constant.shape, constant.strides, constant.dtype, packing
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                with delaying_forks():  # it may use BLAS
                    values = np.asarray(packing(constant))
                info = TensorInfo(values.shape, values.dtype)
                (aligned,) = HOST_MEMORY.allocate(info.nbytes, [(info, 0)])
                aligned.write(values)
                entry = self._entries[key] = Packed(aligned.map(), constant)
            return entry

    def __len__(self) -> int:
        return len(self._entries)
