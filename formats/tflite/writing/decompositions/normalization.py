"""Writes batch normalization as two operators, the second of which can take an activation."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.writing.limits import FLOAT
from netwright.formats.tflite.writing.registry import decomposes


@decomposes(L.BatchNormalizationDescriptor)
def as_scale_and_offset(
    descriptor: L.BatchNormalizationDescriptor, input: OutputSlot, *others: OutputSlot
) -> OutputSlot | None:
    """Compute `x * scale + (beta - mean * scale)` with constants, where `scale` is `gamma / sqrt(variance + eps)`."""
    values: list[Any] = [each.constant for each in others]
    if any(each is None for each in values) or any(each.info.data_type not in FLOAT for each in (input, *others)):
        return None
    rank = input.info.rank
    shape = (-1, *[1] * (rank - 1 - descriptor.layout.channel_axis(rank)))
    mean, variance, beta, gamma = (each.astype(np.float64).reshape(shape) for each in values)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + descriptor.epsilon)
        return L.add(L.multiply(input, scale.astype(np.float32)), (beta - mean * scale).astype(np.float32))
