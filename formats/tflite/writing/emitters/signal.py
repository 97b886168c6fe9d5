"""Fourier transforms. LiteRT has one for real signals whose length is a power of two; others are matrix products."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.graph import Graph, ints
from netwright.formats.tflite.writing.limits import FLOAT, check_type, constant_of, fixed_size, refuse_unless
from netwright.formats.tflite.writing.registry import emits, rewrites
from netwright.layers.checks import axis_of
from netwright.layers.tensor.shorthands import axis_size
from netwright.strategies.decompositions.registry import Results

_LONGEST_BY_MATRIX = 4096


@emits(L.DftDescriptor)
def dft(graph: Graph, layer: Layer, descriptor: L.DftDescriptor) -> None:
    input = layer.source()
    check_type(input, *FLOAT)
    axis, length = _axis_and_length(descriptor, *layer.sources)
    is_real = descriptor.onesided and not descriptor.inverse and axis == input.info.rank - 2
    refuse_unless(
        is_real and length > 1 and length.bit_count() == 1, "LiteRT's FFT is real, one-sided, and of 2**n samples"
    )
    *batch, samples, _ = input.info.shape
    signal = graph.compute("SQUEEZE", [input], input.info.with_shape((*batch, samples)), squeeze_dims=[axis + 1])
    row = graph.compute("EXPAND_DIMS", [signal, ints(axis)], input.info.with_shape((*batch, 1, samples)))
    half = input.info.with_shape((*batch, 1, length // 2 + 1))
    spectrum = graph.compute("RFFT2D", [row, ints([1, length])], half)
    spectrum.type = "COMPLEX64"
    parts = [graph.compute(name, [spectrum], half) for name in ("REAL", "IMAG")]
    pairs = graph.compute("PACK", parts, half.with_shape((*half.shape, 2)), values_count=2, axis=half.rank)
    graph.add("SQUEEZE", [pairs], layer.outputs, squeeze_dims=[axis])


def _axis_and_length(descriptor: L.DftDescriptor, *inputs: Any) -> tuple[int, int]:
    input, axis, length = inputs
    along = axis_of(int(constant_of(axis, "the axis").item()), input.info.rank)
    if length is not None:
        return along, int(constant_of(length, "the length").item())
    size = fixed_size(input, along)
    return along, 2 * (size - 1) if descriptor.inverse and descriptor.onesided else size


@rewrites(L.DftDescriptor)
def dft_by_matrix(descriptor: L.DftDescriptor, input: OutputSlot, *others: OutputSlot | None) -> Results | None:
    try:
        axis, length = _axis_and_length(descriptor, input, *others)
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
    order = list(range(input.info.rank))
    order[axis], order[last] = last, axis
    moved = input if axis == last else L.transpose(input, order)
    product = L.fully_connected(L.reshape(moved, (-1, samples * parts)), matrix)
    result = L.reshape(product, L.concat([L.shape_of(moved, end=last), np.array(rows.shape[1:], np.int64)], 0))
    return result if axis == last else L.transpose(result, order)


@rewrites(L.StftDescriptor)
def dft_of_frames(
    descriptor: L.StftDescriptor,
    input: OutputSlot,
    step: OutputSlot,
    window: OutputSlot | None,
    length: OutputSlot | None,
) -> Results:
    if window is not None or length is None:
        size = axis_size(window, 0) if window is not None else axis_size(input, -2)
    else:
        size = L.cast(L.reshape(length, ()), DataType.INT64)
    starts = L.arange(0, axis_size(input, -2) - size + 1, L.cast(L.reshape(step, ()), DataType.INT64))
    frames = L.gather(input, L.expand_dims(starts, 1) + L.arange(0, size), -2)
    if window is not None:
        frames = frames * L.expand_dims(L.cast(window, input.info.data_type), 1)
    return L.dft(frames, onesided=descriptor.onesided)
