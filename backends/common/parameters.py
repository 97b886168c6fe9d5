"""Inputs that act as a layer's parameters, so that a kernel needs their values before it runs."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, Array, ConstTensorHandle, ITensorHandle, Layer, OutputSlot


def parameter_refusal(sources: Iterable[OutputSlot | None]) -> str | None:
    for source in sources:
        if source is not None and not source.const_tensor and UNKNOWN in (source.info.elements or [UNKNOWN]):
            return f"its parameter {source.name!r} is known only while running"
    return None


def parameter_value(handle: ITensorHandle | None) -> Array | None:
    """The value of an input that is constant, or follows from the shapes."""
    if handle is None or isinstance(handle, ConstTensorHandle):
        return None if handle is None else handle.map()
    return handle.info.known_values().astype(handle.info.data_type.numpy)


def regrouping_refusal(layer: Layer) -> str | None:
    assert isinstance(layer.descriptor, L.RegroupingDescriptor)
    steps = layer.descriptor.regrouping(layer.source().info)
    return "it pads or crops, which is a layer of its own" if steps.pads or steps.crops else None


def crops_and_growth(
    descriptor: L.PadDescriptor, pads: Array | None, shape: tuple[int, ...]
) -> tuple[list[slice], list[list[int]]]:
    """For each axis, the part of the input that stays, and how much is added before and after it."""
    pairs = np.array(descriptor.pads if pads is None else pads, np.int64).reshape(-1, 2)
    crops = zip(shape, np.maximum(-pairs, 0).tolist(), strict=True)
    return [slice(before, size - after) for size, (before, after) in crops], np.maximum(pairs, 0).tolist()
