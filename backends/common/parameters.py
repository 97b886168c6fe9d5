"""Checks a layer's inputs for a backend, and reads those that a kernel needs before it runs, such as a Pad's sizes."""

from collections.abc import Iterable, Sequence

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, Array, ConstTensorHandle, DataType, ITensorHandle, OutputSlot


def type_refusal(tensors: Iterable[OutputSlot | None], types: Sequence[DataType] = (DataType.FLOAT32,)) -> str | None:
    """Refuse the first tensor that has none of these `types`. Returns None if all have one."""
    for each in tensors:
        if each is not None and each.info.data_type not in types:
            return f"it computes only in {' and '.join(map(str, types))}, and {each.name!r} is {each.info.data_type}"
    return None


def parameter_refusal(sources: Iterable[OutputSlot | None]) -> str | None:
    """Refuse the first input that is neither constant nor follows from the shapes. Returns None if there is none."""
    for source in sources:
        if source is not None and not source.const_tensor and UNKNOWN in (source.info.elements or [UNKNOWN]):
            return f"its parameter {source.name!r} is known only while running"
    return None


def constant_value(handle: ITensorHandle | None) -> Array | None:
    """The value of an input that is constant, or None for any other."""
    return handle.map() if isinstance(handle, ConstTensorHandle) else None


def parameter_value(handle: ITensorHandle | None) -> Array | None:
    """The value of an input that is constant or follows from the shapes, or None if the input is absent."""
    if handle is None or isinstance(handle, ConstTensorHandle):
        return constant_value(handle)
    return handle.info.known_values().astype(handle.info.data_type.numpy)


def crops_and_growth(
    descriptor: L.PadDescriptor, pads: Array | None, shape: tuple[int, ...]
) -> tuple[list[slice], list[list[int]]]:
    """Split a Pad's sizes: for each axis, the part of the input that stays, and how much is added before and after."""
    pairs = np.array(descriptor.pads if pads is None else pads, np.int64).reshape(-1, 2)
    crops = zip(shape, np.maximum(-pairs, 0).tolist(), strict=True)
    return [slice(before, size - after) for size, (before, after) in crops], np.maximum(pairs, 0).tolist()
