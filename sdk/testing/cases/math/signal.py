"""Defines the cases for Fourier transforms and mel filter banks."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright.core import Array
from netwright.layers import dft, mel_weight_matrix, stft
from netwright.testing.cases.case import Case, normal
from netwright.testing.cases.definitions import OTHER_FLOATS, floats, gives


def _fourier(x: Array, length: int | None = None, sign: int = -1) -> Array:
    """Compute the Fourier transform by its defining sum, along the axis before the real and imaginary parts."""
    length = length or x.shape[-2]
    samples = x[..., :length, :].astype(float) @ np.array([1, 1j])[: x.shape[-1]]
    sums = samples @ np.exp(sign * 2j * np.pi * np.outer(range(samples.shape[-1]), range(length)) / length)
    return np.stack([sums.real, sums.imag], -1)


def _frames(x: Array, step: int, length: int) -> Array:
    return np.stack([x[:, start : start + length] for start in range(0, x.shape[1] - length + 1, step)], 1)


def cases() -> Iterator[Case]:
    real, complex_ = normal(2, 10, 1), normal(2, 7, 2)
    yield Case("dft_real", [real], dft, _fourier)
    yield Case("dft_padded", [complex_], partial(dft, length=9), partial(_fourier, length=9))
    yield Case("dft_cut_onesided", [real], partial(dft, length=7, onesided=True), gives(_fourier(real, 7)[:, :4]))
    yield Case("dft_inverse", [complex_], partial(dft, inverse=True), gives(_fourier(complex_, sign=1) / 7))
    half = _fourier(real)[:, :6].astype(np.float32)
    yield Case("dft_inverse_onesided", [half], partial(dft, inverse=True, onesided=True), gives(real))
    inputs = [complex_.swapaxes(0, 1), np.array(0), np.array(4)]
    yield Case("dft_fed_axis_and_length", inputs, dft, gives(_fourier(complex_, 4).swapaxes(0, 1)))
    for kind in OTHER_FLOATS:
        yield Case(f"dft_{kind}", [real.astype(kind.numpy)], dft, _fourier)

    window = normal(5)
    expected = _fourier(_frames(real, 2, 5) * window[:, None])[:, :, :3]
    yield Case("stft_window", [real], partial(stft, frame_step=2, window=window), gives(expected))
    yield Case("stft_fed_step", [real, np.array(2), window], stft, gives(expected))
    build = partial(stft, frame_step=3, frame_length=4, onesided=False)
    yield Case("stft_complex", [complex_], build, gives(_fourier(_frames(complex_, 3, 4))))
    yield Case("stft_one_frame", [real], partial(stft, frame_step=1), gives(_fourier(real)[:, None, :6]))

    # 700 * (16 ** (i / 4) - 1) puts the corners at 0, 700, 2100 and 4900 Hz, which are the bins 0, 0, 1 and 3.
    weights = np.pad(floats([1, 0], [0, 1], [0, 0.5]), ((0, 6), (0, 0)))
    yield Case("mel_weight_matrix", [floats(10500)], partial(mel_weight_matrix, 2, 16, 22050, 0.0), gives(weights))
