"""Builds the Fourier transforms that LiteRT lacks."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.emitters.signal import axis_and_length
from netwright.formats.tflite.writing.guards import fixed_size
from netwright.formats.tflite.writing.limits import FLOAT
from netwright.formats.tflite.writing.registry import decomposes
from netwright.layers.tensor.shorthands import axis_size
from netwright.strategies.decompositions.helpers import swapped
from netwright.strategies.decompositions.registry import Results

_LONGEST_BY_MATRIX = 4096


@decomposes(L.DftDescriptor)
def dft_by_matrix(descriptor: L.DftDescriptor, input: OutputSlot, *others: OutputSlot | None) -> Results | None:
    """Compute a Dft of fixed length as a product with a constant matrix."""
    try:
        axis, length = axis_and_length(descriptor, input, *others)
        samples, parts = fixed_size(input, axis), fixed_size(input, -1)
    except Refusal:
        return None
    if max(samples, length) > _LONGEST_BY_MATRIX or input.info.data_type not in FLOAT:
        return None
    # The transform is linear, so its matrix is the transform of the unit signals.
    units = np.eye(samples * parts).reshape(-1, samples, parts) @ np.array([1, 1j][:parts])
    transform = getattr(np.fft, f"{'i' * descriptor.inverse}{'r' * descriptor.onesided}fft")
    rows = transform(units, length)
    rows = np.stack([rows.real, rows.imag] if np.iscomplexobj(rows) else [rows], -1)
    matrix, last = rows.reshape(len(rows), -1).T.astype(input.info.data_type.numpy), input.info.rank - 2
    moved = swapped(input, axis, last)
    product = L.fully_connected(L.reshape(moved, (-1, samples * parts)), matrix)
    result = L.reshape(product, L.concat([L.shape_of(moved, end=last), np.array(rows.shape[1:], np.int64)], 0))
    return swapped(result, axis, last)


@decomposes(L.StftDescriptor)
def dft_of_frames(
    descriptor: L.StftDescriptor,
    input: OutputSlot,
    step: OutputSlot,
    window: OutputSlot | None,
    length: OutputSlot | None,
) -> Results:
    """Compute an Stft by gathering its frames, applying the window, and taking the Dft of each."""
    if window is not None or length is None:
        size = axis_size(window, 0) if window is not None else axis_size(input, -2)
    else:
        size = L.cast(L.reshape(length, ()), DataType.INT64)
    starts = L.arange(0, axis_size(input, -2) - size + 1, L.cast(L.reshape(step, ()), DataType.INT64))
    frames = L.gather(input, L.expand_dims(starts, 1) + L.arange(0, size), -2)
    if window is not None:
        frames = frames * L.expand_dims(L.cast(window, input.info.data_type), 1)
    return L.dft(frames, onesided=descriptor.onesided)
