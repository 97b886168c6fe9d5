"""Writes the one Fourier transform that LiteRT has: that of a real signal whose length is a power of two."""

from typing import Any

from netwright import layers as L
from netwright.core import Layer
from netwright.formats.tflite.writing.graph import Graph, ints
from netwright.formats.tflite.writing.guards import check_type, constant_of, fixed_size, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.checks import axis_of


@emits(L.DftDescriptor)
def dft(graph: Graph, layer: Layer, descriptor: L.DftDescriptor) -> None:
    input = layer.source()
    check_type(input, *FLOAT)
    axis, length = axis_and_length(descriptor, *layer.sources)
    is_real = descriptor.onesided and not descriptor.inverse and axis == input.info.rank - 2
    refuse_unless(is_real and length > 1 and length.bit_count() == 1, "LiteRT's FFT is one-sided, of 2**n real samples")
    *batch, samples, _ = input.info.shape
    signal = graph.compute("SQUEEZE", [input], input.info.with_shape((*batch, samples)), squeeze_dims=[axis + 1])
    row = graph.compute("EXPAND_DIMS", [signal, ints(axis)], input.info.with_shape((*batch, 1, samples)))
    half = input.info.with_shape((*batch, 1, length // 2 + 1))
    spectrum = graph.compute("RFFT2D", [row, ints([1, length])], half)
    spectrum.type = "COMPLEX64"
    parts = [graph.compute(name, [spectrum], half) for name in ("REAL", "IMAG")]
    pairs = graph.compute("PACK", parts, half.with_shape((*half.shape, 2)), values_count=2, axis=half.rank)
    graph.add("SQUEEZE", [pairs], layer.outputs, squeeze_dims=[axis])


def axis_and_length(descriptor: L.DftDescriptor, *inputs: Any) -> tuple[int, int]:
    """Return a Dft's axis and number of samples, given its inputs, or refuse it if they are not fixed."""
    input, axis, length = inputs
    along = axis_of(int(constant_of(axis, "the axis").item()), input.info.rank)
    if length is not None:
        return along, int(constant_of(length, "the length").item())
    size = fixed_size(input, along)
    return along, 2 * (size - 1) if descriptor.inverse and descriptor.onesided else size
