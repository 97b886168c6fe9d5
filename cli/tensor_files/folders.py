"""Finds the samples in a folder, one in each file, and reads them one at a time."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from netwright.cli.tensor_files import images, numpy_files
from netwright.cli.tensor_files.inputs import read_inputs
from netwright.cli.tensor_files.values import Preparation
from netwright.core import Array, FileError, INetwork, InvalidArgumentError, require
from netwright.core.files import reading
from netwright.strategies.execution.arguments import checked_inputs

_TEXT_SUFFIXES = ".txt", ".csv", ".tsv"
# What Windows and macOS leave in folders and archives, besides names that start with a dot.
_SYSTEM_NAMES = "thumbs.db", "desktop.ini", "__macosx"


def sample_files(folder: Path) -> list[Path]:
    """List the images and NumPy files in a folder and its subfolders, or else the text files. Any other is an error."""
    if folder.is_file():
        raise FileError(f"{folder}: is a file; give a folder that has a file for each sample")
    files = list(_visible_files(folder, set()))
    samples = [path for path in files if images.is_image(path) or path.suffix.lower() in numpy_files.SUFFIXES]
    samples = samples or [path for path in files if path.suffix.lower() in _TEXT_SUFFIXES]
    if strays := sorted(set(files) - set(samples)):
        others = f" and {len(strays) - 1:,} more like it" * (len(strays) > 1)
        raise FileError(f"{strays[0]}: is not an image, a .npy or a .npz file; move it{others} out of {folder}")
    if not samples:
        raise FileError(f"{folder}: has no samples; put images, .npy or .npz files in it, a hundred or more")
    return samples


def _visible_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield files by name, following links, but into no folder twice."""
    if (real := Path(os.path.realpath(folder))) in seen:
        return
    seen.add(real)
    with reading(folder):
        paths = sorted(folder.iterdir())
    for path in paths:
        if not (path.name.startswith(".") or path.name.lower() in _SYSTEM_NAMES):
            yield from _visible_files(path, seen) if path.is_dir() else [path]


def read_samples(files: Iterable[Path], network: INetwork, preparation: Preparation) -> Iterator[dict[str, Array]]:
    """Read each file as all the inputs of one run. An error names the file."""
    for path in files:
        try:
            inputs = read_inputs([(None, path)], network, {}, {}, preparation)
            checked_inputs(network.input_infos, inputs, network.input_defaults)
            for name, array in inputs.items():
                require(not np.isnan(array).any(), f"the input {name!r} has NaN; take this file out")
        except InvalidArgumentError as error:
            needs_archive = len(network.required_inputs) > 1 and not numpy_files.is_archive(path)
            advice = "; give a .npz file with all the inputs" * needs_archive
            raise FileError(f"{path}: {str(error).removeprefix(f'{path}: ')}{advice}") from None
        yield inputs
