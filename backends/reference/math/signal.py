"""Computes Fourier transforms and mel filter banks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, TensorInfo, require
from netwright.layers import DftDescriptor, MelWeightMatrixDescriptor, StftDescriptor


def _numbers(parts: Array) -> Array:
    """Turn a last axis of 1 or 2 parts into real or complex numbers."""
    return parts[..., 0] if parts.shape[-1] == 1 else parts[..., 0] + 1j * parts[..., 1]


def _parts(numbers: Array) -> Array:
    """Turn real or complex numbers into a last axis of 1 or 2 parts."""
    return np.stack([numbers.real, numbers.imag] if np.iscomplexobj(numbers) else [numbers], -1)


@ref_workload(DftDescriptor)
class RefDftWorkload(RefWorkload[DftDescriptor]):
    def compute(self, input: Array, axis: Array, length: Array | None) -> Array:
        # The axis may be known only now, even where every shape is fixed.
        self.parameters.infer(*(TensorInfo.of(array) for array in (input, axis, length) if array is not None))
        if self.parameters.inverse:
            transform = np.fft.irfft if self.parameters.onesided else np.fft.ifft
        else:
            transform = np.fft.rfft if self.parameters.onesided else np.fft.fft
        return _parts(transform(_numbers(input), None if length is None else length.item(), axis.item() % input.ndim))


@ref_workload(StftDescriptor)
class RefStftWorkload(RefWorkload[StftDescriptor]):
    def compute(self, input: Array, frame_step: Array, window: Array | None, frame_length: Array | None) -> Array:
        if window is None:
            window = np.ones(input.shape[-2] if frame_length is None else frame_length.item(), input.dtype)
        frames = sliding_window_view(_numbers(input), len(window), -1)[..., :: frame_step.item(), :] * window
        return _parts(np.fft.rfft(frames) if self.parameters.onesided else np.fft.fft(frames))


@ref_workload(MelWeightMatrixDescriptor)
class RefMelWeightMatrixWorkload(RefWorkload[MelWeightMatrixDescriptor]):
    def compute(self, *inputs: Array) -> Array:
        bands, length, rate, lowest, highest = (input.item() for input in inputs)
        require(
            0 <= lowest <= highest and rate > 0 and (length + 1) * highest // rate <= (length + 1) // 2,
            f"the bands from {lowest} to {highest} Hz must lie between 0 and half the sample rate, {rate}",
        )
        # ONNX divides the range into `bands + 2` steps, so the last corner falls one step short of `highest`.
        mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
        corners = (length + 1) * 700 * np.expm1(mels) // rate
        left, center, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(length // 2 + 1)[:, None]
        slopes = np.where(bins < center, (bins - left) / (center - left), (right - bins) / (right - center))
        return np.where(bins == center, 1, np.fmax(slopes, 0))
