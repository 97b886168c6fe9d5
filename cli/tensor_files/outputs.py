"""Writes a model's outputs as NumPy files or as text."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.lib.format import write_array

from netwright.cli.tensor_files import numpy_files
from netwright.core import Array, FileError, require
from netwright.core.files import replacing

_TEXT_SEPARATORS = {".txt": " ", ".csv": ",", ".tsv": "\t"}


def check_holds(path: Path, names: Collection[str]) -> None:
    """Refuse a file that could not hold outputs with these names, before any time is spent on them."""
    suffixes = (*numpy_files.SUFFIXES, *_TEXT_SEPARATORS)
    if path.suffix.lower() not in suffixes:
        raise FileError(f"{path}: the suffix picks the format of outputs; use one of {', '.join(suffixes)}")
    if not numpy_files.is_archive(path):
        require(
            len(names) == 1,
            f"{path}: a {path.suffix} file holds one array, but the outputs are {list(names)}; "
            "use .npz, or NAME=FILE for each",
        )
        return
    for name in names:
        require(
            zipfile.ZipInfo(name).filename == name,
            f"{path}: a zip archive cannot hold the name {name!r}; rename that output",
        )


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """Write arrays in the format that the suffix names. If writing fails, an old file stays whole."""
    check_holds(path, outputs)
    arrays = {name: numpy_files.storable(array) for name, array in outputs.items()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        if numpy_files.is_archive(path):
            numpy_files.write_archive(file, arrays)
            return
        (array,) = arrays.values()
        if (separator := _TEXT_SEPARATORS.get(path.suffix.lower())) is None:
            # Given a real file, NumPy writes through C's stdio, and misses a disk that fills up in the last block.
            write_array(SimpleNamespace(write=file.write), array, allow_pickle=False)
        elif array.size:
            rows = np.atleast_1d(array.astype(np.uint8) if array.dtype == bool else array)
            # NumPy's scalars print the fewest digits that read back the same.
            np.savetxt(file, rows.reshape(-1, rows.shape[-1]), "%s", separator)
