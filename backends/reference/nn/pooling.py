"""Pools windows over any number of spatial axes."""

import functools
import math

import numpy as np

from netwright.backends.common.accumulation import is_long_sum, sum_type
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.nn.window import channels_last, in_layout, patches, taps
from netwright.core import Array
from netwright.layers import MaxPoolingWithIndicesDescriptor, PoolingAlgorithm, PoolingDescriptor


@ref_workload(PoolingDescriptor)
class RefPooling2dWorkload(RefWorkload[PoolingDescriptor]):
    def compute(self, input: Array) -> Array:
        pooling = self.parameters
        x = channels_last(input, pooling.layout)
        ones = np.ones((1, *x.shape[1:-1], 1), np.float32)
        real_elements = self._fold(np.add, ones)
        if pooling.algorithm is PoolingAlgorithm.MAX:
            pooled = self._fold(np.maximum, x, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
        else:
            divisor = self._fold(np.add, ones, padding=1, overhang=0) if pooling.count_padding else real_elements
            is_l2 = pooling.algorithm is PoolingAlgorithm.L2
            pooled = np.sqrt(self._fold(np.add, x * x) / divisor) if is_l2 else self._fold(np.add, x) / divisor
        return in_layout(np.where(real_elements > 0, pooled, 0), pooling.layout)

    def _fold(self, combine: np.ufunc, x: Array, padding: float = 0, overhang: float | None = None) -> Array:
        """Combine the elements of each window. `padding` and `overhang` are the fill values that `patches` takes."""
        _, counts, _ = self.parameters.layout.unpack(self.output_infos[0].static_shape)
        window = self.parameters.window
        seen = patches(x, self.parameters, window, counts, padding, overhang)
        if is_long_sum(math.prod(window)):
            return np.asarray(combine.reduce(seen, tuple(range(len(window))), sum_type(x.dtype, math.prod(window))))
        return functools.reduce(combine, (seen[tap] for tap in np.ndindex(*window)))  # in order, as other runtimes do


@ref_workload(MaxPoolingWithIndicesDescriptor)
class RefMaxPoolingWithIndicesWorkload(RefWorkload[MaxPoolingWithIndicesDescriptor]):
    def compute(self, input: Array) -> tuple[Array, Array]:
        pooling, layout = self.parameters, self.parameters.layout
        _, counts, _ = layout.unpack(self.output_infos[0].static_shape)
        batch, axes, channels = layout.unpack(range(input.ndim))
        order = layout.pack(batch, axes[::-1] if pooling.column_major else axes, channels)
        indices = np.arange(input.size).reshape(input.transpose(order).shape).transpose(order)
        values = (seen for _, seen in taps(channels_last(input, layout), pooling, pooling.window, counts))
        places = (seen for _, seen in taps(channels_last(indices, layout), pooling, pooling.window, counts, -1))
        best, best_place = next(values), next(places)
        for value, place in zip(values, places, strict=True):
            wins = (place >= 0) & ((best_place < 0) | ~(np.isnan(best) | (value <= best)))
            best, best_place = np.where(wins, value, best), np.where(wins, place, best_place)
        return in_layout(best, layout), in_layout(best_place, layout)
