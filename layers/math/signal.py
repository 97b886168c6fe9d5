"""Declares Fourier transforms and filter banks. A last axis of 1 holds real numbers, and one of 2 complex numbers."""

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    DataType,
    Dim,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    TensorInfo,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import apply, builder, index_operand
from netwright.layers.checks import (
    axis_of,
    require_float,
    require_numeric,
    require_one_element,
    require_rank,
    require_shape,
)
from netwright.layers.operands import data_operand, integer_of

__all__ = ["DftDescriptor", "MelWeightMatrixDescriptor", "StftDescriptor", "dft", "mel_weight_matrix", "stft"]


def _positive(slot: str, size: Dim) -> Dim:
    require(not isinstance(size, int) or size > 0, f"{slot!r} is {size}, but must be at least 1")
    return size


def _count(slot: str, info: TensorInfo) -> Dim:
    return _positive(slot, integer_of(slot, info))


def _require_signal(input: TensorInfo) -> None:
    require_float("input", input)
    if input.rank < 2 or (dims.differ(input.shape[-1], 1) and dims.differ(input.shape[-1], 2)):
        raise InvalidArgumentError(
            f"'input' is {input}, but needs an axis of samples and a last axis of 1 (real) or 2 (real, imaginary)"
        )


def _bins(input: TensorInfo, length: Dim, onesided: bool) -> Dim:
    require(not onesided or input.shape[-1] != 2, "a complex signal has no one-sided spectrum; turn `onesided` off")
    return length // 2 + 1 if onesided else length


@layer_type("Dft")
class DftDescriptor(BaseDescriptor):
    """The discrete Fourier transform along `axis`, of a signal that is cut or padded with zeros to `length`."""

    inverse: bool = False
    """Whether it is the inverse transform, which divides by the length."""
    onesided: bool = False
    """Whether the signal is real and the spectrum holds only its first `length // 2 + 1` bins."""

    def infer(self, input: TensorInfo, axis: TensorInfo, length: TensorInfo | None = None) -> TensorInfo:
        _require_signal(input)
        to_real = self.inverse and self.onesided
        along, sizes = integer_of("axis", axis), list(input.shape[:-1])
        if isinstance(along, int):
            along = axis_of(along, input.rank)
            require(along < len(sizes), "the last axis holds the real and imaginary parts; transform another")
            whole = 2 * (sizes[along] - 1) if to_real else sizes[along]
            count = _count("length", length) if length else _positive("length", whole)
            sizes[along] = count if to_real else _bins(input, count, self.onesided)
        elif length or self.onesided:
            sizes = [UNKNOWN] * len(sizes)
        return input.with_shape((*sizes, 1 if to_real else 2))


@builder
def dft(
    input: Operand,
    axis: Operand = -2,
    length: Operand | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
    name: str | None = None,
) -> OutputSlot:
    """Compute the discrete Fourier transform, like `np.fft.fft`, `ifft`, `rfft` or `irfft`.

    The output's last axis has size 2, or 1 if it is both `inverse` and `onesided`.

    Args:
        input: Floats with a last axis of 1 for real numbers, or 2 for (real, imaginary).
        axis: The axis to transform. The last axis counts too, so -2 is the last that can be transformed.
        length: The signal is cut or padded with zeros to this length. By default it is the size of the axis, or
            `2 * (size - 1)` for the one-sided inverse.
        inverse: Go from a spectrum to a signal, and divide by the length.
        onesided: The signal is real, and the spectrum holds only its first `length // 2 + 1` bins.
    """
    descriptor = DftDescriptor(inverse=inverse, onesided=onesided)
    return apply(descriptor, input, index_operand(axis), index_operand(length), name=name)


@layer_type("Stft")
class StftDescriptor(BaseDescriptor):
    """The Fourier transform of each frame of [..., samples, 1 or 2], as [..., frames, bins, 2]. Nothing is padded.

    A frame has `frame_length` samples, or else as many as the window that it is multiplied by, or else all.
    """

    onesided: bool = True
    """Whether to keep only the first `frame_length // 2 + 1` bins of a real signal's spectrum."""

    def infer(
        self,
        input: TensorInfo,
        frame_step: TensorInfo,
        window: TensorInfo | None = None,
        frame_length: TensorInfo | None = None,
    ) -> TensorInfo:
        _require_signal(input)
        samples = input.shape[-2]
        length = _count("frame_length", frame_length) if frame_length else UNKNOWN if window else samples
        if window:
            require_float("window", window)
            require_rank("window", window, 1, "[frame length]")
            require_shape("window", window, (length,), "one weight for each sample of a frame")
            length = dims.most_specific(length, window.shape[0])
        spare = samples - _positive("frame_length", length)
        require(
            not isinstance(spare, int) or spare >= 0, f"{samples} samples do not fill a frame of {length}; pad them"
        )
        frames = spare // _count("frame_step", frame_step) + 1
        return input.with_shape((*input.shape[:-2], frames, _bins(input, length, self.onesided), 2))


@builder
def stft(
    input: Operand,
    frame_step: Operand,
    window: Operand | None = None,
    frame_length: Operand | None = None,
    *,
    onesided: bool = True,
    name: str | None = None,
) -> OutputSlot:
    """Compute the Fourier transform of each frame of a signal, as [..., frames, bins, 2]. Nothing is padded.

    Args:
        input: [..., samples, 1] for a real signal, or [..., samples, 2] for a complex one.
        frame_step: The number of samples from the start of one frame to that of the next.
        window: A vector that each frame is multiplied by. By default, ones.
        frame_length: The number of samples in a frame. By default that of `window`, or else of the whole signal.
        onesided: Keep only the first `frame_length // 2 + 1` bins. It must be False for a complex signal.

    Example:
        >>> audio = nw.INetwork().add_input("audio", nw.TensorInfo((1, 16000, 1)))
        >>> L.stft(audio, 160, np.hanning(400)).info.shape
        (1, 98, 201, 2)
    """
    step, length = index_operand(frame_step), index_operand(frame_length)
    return apply(StftDescriptor(onesided=onesided), input, step, window, length, name=name)


@layer_type("MelWeightMatrix")
class MelWeightMatrixDescriptor(BaseDescriptor):
    """ONNX's triangular filters from a one-sided spectrum to mel bands: float32 [dft_length // 2 + 1, bands]."""

    def infer(
        self,
        bands: TensorInfo,
        dft_length: TensorInfo,
        sample_rate: TensorInfo,
        lowest: TensorInfo,
        highest: TensorInfo,
    ) -> TensorInfo:
        _count("sample_rate", sample_rate)
        for slot, info in (("lowest", lowest), ("highest", highest)):
            require_numeric(slot, info)
            require_one_element(slot, info)
        return TensorInfo((_count("dft_length", dft_length) // 2 + 1, _count("bands", bands)), DataType.FLOAT32)


@builder
def mel_weight_matrix(
    bands: Operand,
    dft_length: Operand,
    sample_rate: Operand,
    lowest: Operand,
    highest: Operand,
    *,
    name: str | None = None,
) -> OutputSlot:
    """Make ONNX's float32 matrix [dft_length // 2 + 1, bands], which turns a one-sided spectrogram into mel bands.

    Each input has one element, and at least one of them must be a slot.

    Args:
        bands: The number of triangular filters.
        dft_length: The length of the transform that made the spectrogram.
        sample_rate: The signal's samples per second, an integer.
        lowest, highest: The range of frequencies in hertz, within half the sample rate.
    """
    counts = map(index_operand, (bands, dft_length, sample_rate))
    return apply(MelWeightMatrixDescriptor(), *counts, data_operand(lowest), data_operand(highest), name=name)
