"""Chooses the range of a tensor, by the error that clipping and rounding leave after the next activation."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import evaluate_descriptor
from netwright.core import Array, ConstTensor, DataType, OutputSlot, Quantization
from netwright.strategies.quantization.statistics import TensorStatistics

_BINS = 512  # on each side of zero
_CLIPPING_WEIGHT = 2.0
"""Clipping errors all point one way and come in patches, so they do more harm than rounding errors of their size."""
_HEADROOM_16 = 2.0
"""16 bits have steps to spare for values that the samples did not reach."""


def quantization_for(low: float, high: float, data_type: DataType) -> Quantization:
    """Spread a type over a range that holds zero. int16 is symmetric, as TFLite has it."""
    least, most = data_type.integer_range
    if data_type is DataType.INT16:
        return Quantization(_usable(_HEADROOM_16 * max(high, -low) / most))
    scale = _usable((high - low) / (most - least))
    return Quantization(scale, min(least + round(-low / scale), most))


def best_range(tensor: OutputSlot, statistics: TensorStatistics) -> tuple[float, float]:
    """Find the ends of the 8-bit range with the least squared error."""
    low, high = float(statistics.lows.min()), float(statistics.highs.max())
    readers = [slot.layer.descriptor for slot in tensor.consumers]
    if any(isinstance(each, L.OutputDescriptor | L.SoftmaxDescriptor | L.LogSoftmaxDescriptor) for each in readers):
        return low, high  # it is the largest values that count there
    after = readers[0] if len(readers) == 1 and isinstance(readers[0], L.ActivationDescriptor) else None
    if after and after.bounds:
        low, high = min(max(low, after.bounds[0]), 0), max(min(high, after.bounds[1]), 0)
    rows, weights = statistics.kept()
    weights = np.broadcast_to(weights[:, None], rows.shape)
    (lows, clipped_low, rounded_low), (highs, clipped_high, rounded_high) = (
        _one_side(rows, weights, end, after) for end in (low, high)
    )
    steps = (highs - lows[:, None]) / 255
    errors = _CLIPPING_WEIGHT * (clipped_low[:, None] + clipped_high)
    errors += steps**2 / 12 * (rounded_low[:, None] + rounded_high)
    below, above = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[below]), float(highs[above])


def _one_side(rows: Array, weights: Array, end: float, after: L.ActivationDescriptor | None) -> list[Array]:
    """List ranges from zero towards `end`, the longest first.

    Returns their ends, the squared error of clipping there, and the weight of the values that are then rounded.
    """
    if not end:
        return [np.zeros(1)] * 3
    shares = rows / end
    inside = shares > 0  # zero itself is exact
    counts = np.bincount((np.minimum(shares[inside], 1) * _BINS).astype(int), weights[inside], _BINS + 1)
    counts[-2] += counts[-1] * (after is None or after.bounds is None)  # what a clamp cuts off has no error
    counts, edges = counts[:-1], np.linspace(0, end, _BINS + 1)
    results = edges if after is None else evaluate_descriptor(after, [ConstTensor(edges)])[0].array
    slopes, middles = np.diff(results) / np.diff(edges), (results[:-1] + results[1:]) / 2
    clipped = np.triu((middles - results[1:, None]) ** 2, 1) @ counts
    return [each[::-1] for each in (edges[1:], clipped, np.cumsum(counts * slopes**2))]


def _usable(scale: float) -> float:
    """A tensor that was always zero needs a scale too."""
    return max(scale, 1e-30) if scale else 1 / 256
