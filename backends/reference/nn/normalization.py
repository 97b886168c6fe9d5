"""Computes softmax and the normalizations."""

import math

import numpy as np

from netwright import layers as L
from netwright.backends.common.accumulation import sum_type
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.nn.window import channels_last, in_layout
from netwright.core import Array


@ref_workload(L.BatchNormalizationDescriptor)
class RefBatchNormalizationWorkload(RefWorkload[L.BatchNormalizationDescriptor]):
    def compute(self, input: Array, mean: Array, variance: Array, beta: Array, gamma: Array) -> Array:
        layout, scale = self.parameters.layout, gamma / np.sqrt(variance + self.parameters.epsilon)
        return in_layout((channels_last(input, layout) - mean) * scale + beta, layout)


@ref_workload(L.SoftmaxDescriptor)
class RefSoftmaxWorkload(RefWorkload[L.SoftmaxDescriptor]):
    def compute(self, input: Array) -> Array:
        axis, scores = self.parameters.axis, input * self.parameters.beta
        powers = np.exp(scores - scores.max(axis, keepdims=True, initial=-np.inf))
        return np.asarray(powers / _sum(powers, axis))


@ref_workload(L.LogSoftmaxDescriptor)
class RefLogSoftmaxWorkload(RefWorkload[L.LogSoftmaxDescriptor]):
    def compute(self, input: Array) -> Array:
        axis, scores = self.parameters.axis, input * self.parameters.beta
        shifted = scores - scores.max(axis, keepdims=True, initial=-np.inf)
        return np.asarray(shifted - np.log(_sum(np.exp(shifted), axis)))


def _sum(x: Array, axis: int) -> Array:
    return np.asarray(x.sum(axis, sum_type(x.dtype, x.shape[axis]), keepdims=True), x.dtype)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Average over `axes` in float64, since NumPy adds along a strided axis one by one and float32 would drift."""
    return np.asarray(x.sum(axes, np.float64, keepdims=True) / math.prod(x.shape[axis] for axis in axes), x.dtype)


def _unit_mean_square(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    return np.asarray(x / np.sqrt(_mean(x * x, axes) + epsilon))


def _standardized(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    return _unit_mean_square(x - _mean(x, axes), axes, epsilon)


def _affine(x: Array, scale: Array | None, bias: Array | None) -> Array:
    scaled = x if scale is None else x * scale
    return scaled if bias is None else scaled + bias


@ref_workload(L.LayerNormalizationDescriptor)
class RefLayerNormalizationWorkload(RefWorkload[L.LayerNormalizationDescriptor]):
    def compute(self, input: Array, scale: Array | None, bias: Array | None) -> Array:
        return _affine(_standardized(input, self.parameters.axes, self.parameters.epsilon), scale, bias)


@ref_workload(L.RmsNormalizationDescriptor)
class RefRmsNormalizationWorkload(RefWorkload[L.RmsNormalizationDescriptor]):
    def compute(self, input: Array, scale: Array | None, bias: Array | None) -> Array:
        return _affine(_unit_mean_square(input, self.parameters.axes, self.parameters.epsilon), scale, bias)


@ref_workload(L.InstanceNormalizationDescriptor)
class RefInstanceNormalizationWorkload(RefWorkload[L.InstanceNormalizationDescriptor]):
    def compute(self, input: Array, scale: Array | None, bias: Array | None) -> Array:
        layout, spatial = self.parameters.layout, L.DataLayout.NHWC.spatial_axes(input.ndim)
        standard = _standardized(channels_last(input, layout), spatial, self.parameters.epsilon)
        return in_layout(_affine(standard, scale, bias), layout)


@ref_workload(L.GroupNormalizationDescriptor)
class RefGroupNormalizationWorkload(RefWorkload[L.GroupNormalizationDescriptor]):
    def compute(self, input: Array, scale: Array | None, bias: Array | None) -> Array:
        layout, groups = self.parameters.layout, self.parameters.groups
        x = channels_last(input, layout)
        grouped = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
        standard = _standardized(grouped, (*L.DataLayout.NHWC.spatial_axes(x.ndim), -1), self.parameters.epsilon)
        return in_layout(_affine(standard.reshape(x.shape), scale, bias), layout)


@ref_workload(L.L2NormalizationDescriptor)
class RefL2NormalizationWorkload(RefWorkload[L.L2NormalizationDescriptor]):
    def compute(self, input: Array) -> Array:
        # In units of the largest value, the squares neither overflow nor vanish.
        peak = np.abs(input).max(self.parameters.axis, keepdims=True, initial=0)
        unit = np.where((peak > 0) & (peak < np.inf), peak, 1)
        scaled = input / unit
        length = np.sqrt(_sum(scaled * scaled, self.parameters.axis))
        return np.where(peak == 0, input, scaled / np.maximum(length, math.sqrt(self.parameters.epsilon) / unit))


@ref_workload(L.NormalizationDescriptor)
class RefNormalizationWorkload(RefWorkload[L.NormalizationDescriptor]):
    def compute(self, input: Array) -> Array:
        p, sums = self.parameters, input * input
        across = p.channel is L.NormalizationAlgorithmChannel.ACROSS
        for axis in [p.layout.channel_axis(input.ndim)] if across else p.layout.spatial_axes(input.ndim):
            sums = _window_sums(sums.swapaxes(0, axis), p.size).swapaxes(0, axis)
        return np.asarray(input / (p.k + p.alpha * sums) ** p.beta)


def _window_sums(x: Array, size: int) -> Array:
    """Sum along the first axis over a window that reaches `(size - 1) // 2` back and `size // 2` forward."""
    sums = x.astype(sum_type(x.dtype, size))
    for distance in range(1, min(size // 2 + 1, len(x))):
        sums[:-distance] += x[distance:]
        if distance <= (size - 1) // 2:
            sums[distance:] += x[:-distance]
    return sums
