"""Checks the calibration data, and keeps it on disk, so that it is read once and can be gone through many times."""

import os
import pickle
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
import numpy as np

from netwright.core import Array, FileError, INetwork, InvalidArgumentError, require
from netwright.strategies.execution.arguments import bound_sizes, checked_inputs

Calibration = Iterable[Any] | str | os.PathLike[str]
"""Dicts of inputs, or arrays for a network with one input, or a folder of .npy and .npz files."""
Progress = Callable[[str, int, int | None], object]
"""A function that is told the stage, the steps done in it, and their total if that is known."""
Inputs = dict[str, Array]
T = TypeVar("T")


@attrs.frozen
class Samples:
    """Some of the checked inputs, which stay in a temporary file."""

    _spool: "_Spool"
    _offsets: Sequence[int]

    @classmethod
    def of(cls, network: INetwork, calibration: Calibration, progress: Progress) -> "Samples":
        """Read all of `calibration`, and refuse what `network` cannot take."""
        spool, offsets = _Spool(), list[int]()
        for label, sample in _labelled(calibration):
            try:
                offsets.append(spool.write(_checked(network, sample)))
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{label}: {error}") from None
            progress("reading", len(offsets), None)
        require(offsets, "the calibration data is empty; give a hundred or more of the model's real inputs")
        return cls(spool, offsets)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Inputs]:
        return map(self._spool.read, self._offsets)

    def spread(self, most: int) -> "Samples":
        """Take up to `most`, evenly from all."""
        return Samples(self._spool, spread(self._offsets, most))

    def first(self, most: int) -> "Samples":
        """Take up to `most` from the start."""
        return Samples(self._spool, self._offsets[:most])

    def split(self, period: int) -> tuple["Samples", "Samples"]:
        """Set every `period`th aside. Returns the rest, and those."""
        rest = [each for number, each in enumerate(self._offsets, 1) if number % period]
        return Samples(self._spool, rest), Samples(self._spool, self._offsets[period - 1 :: period])


def spread(items: Sequence[T], most: int) -> list[T]:
    """Take up to `most` of the items, evenly from all."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


class _Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, inputs: Inputs) -> int:
        offset = self._file.seek(0, os.SEEK_END)
        try:
            pickle.dump(inputs, self._file)
        except OSError as error:
            raise FileError(f"{tempfile.gettempdir()} cannot hold the calibration data: {error}; give less") from None
        return offset

    def read(self, offset: int) -> Inputs:
        self._file.seek(offset)
        inputs: Inputs = pickle.load(self._file)
        return inputs


def _labelled(calibration: Calibration) -> Iterator[tuple[str, Any]]:
    """Give each sample with its name for errors."""
    if isinstance(calibration, str | os.PathLike):
        return ((str(path), _read(path)) for path in _array_files(Path(calibration)))
    require(not isinstance(calibration, Mapping), "`calibration` is one dict; give a list or a generator of them")
    require(
        isinstance(calibration, Iterable),
        f"`calibration` must be an iterable of inputs, not {calibration!r:.80}; `quantize_weights` needs none",
    )
    return ((f"calibration sample {number}", sample) for number, sample in enumerate(calibration))


def _array_files(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if not path.name.startswith("."))
    if not (found := sorted(path for path in files if path.suffix.lower() in (".npy", ".npz"))):
        raise FileError(f"{folder} is no folder with .npy or .npz files; for images, use `netwright quantize`")
    return found


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise FileError(f"{path} cannot be read: {error}; save it again with NumPy, or remove it") from None


def _checked(network: INetwork, sample: Any) -> Inputs:
    infos = network.input_infos
    if not isinstance(sample, Mapping):
        required = list(network.required_inputs)
        require(len(required) == 1, f"it must be a dict with the inputs {required}, not {type(sample).__name__}")
        sample = {required[0]: sample}
    arrays = checked_inputs(infos, sample, network.input_defaults)
    bound_sizes(infos, {name: array.shape for name, array in arrays.items()})
    for name, array in arrays.items():
        require(not (array != array).any(), f"the input {name!r} has NaN; leave this sample out")
    return {name: np.asarray(array, infos[name].data_type.numpy) for name, array in arrays.items()}
