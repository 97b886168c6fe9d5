"""Reads and writes NumPy's `.npy` and `.npz` files. Nothing is ever pickled or unpickled."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.format import read_array, write_array

from netwright.core import Array, DataType, FileError, TensorInfo
from netwright.core.files import reading

SUFFIXES = (".npy", ".npz")


def is_archive(path: Path) -> bool:
    """Whether the file is a `.npz`, which holds arrays by name."""
    return path.suffix.lower() == ".npz"


def read_arrays(path: Path) -> dict[str | None, Array]:
    """Read the arrays of a `.npz` file by name, or the one of a `.npy` file under None."""
    with reading(path), path.open("rb") as file:
        try:
            if not is_archive(path):
                return {None: read_array(file, allow_pickle=False)}
            with zipfile.ZipFile(file) as archive:
                return {
                    member.removesuffix(".npy"): read_array(archive.open(member), allow_pickle=False)
                    for member in archive.namelist()
                }
        except Exception as error:  # NumPy's header parser and the decompressors raise many kinds
            raise FileError(
                f"{path}: is not a {path.suffix} file of numbers ({error}); "
                f"write it with `numpy.{'savez' if is_archive(path) else 'save'}`"
            ) from error


def write_archive(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Write arrays as a `.npz` file, whatever their names."""
    # `np.savez` takes names as keywords, where "file" and "allow_pickle" mean something else.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array, allow_pickle=False)


def storable(array: Array) -> Array:
    """Widen bfloat16, which the format lacks, to float32, which holds every such value."""
    return array.astype(np.float32) if array.dtype.name == DataType.BFLOAT16 else array


def restored(array: Array, info: TensorInfo) -> Array:
    """Turn an array back into bfloat16 if the input has that type. This undoes `storable`."""
    if info.data_type is not DataType.BFLOAT16:
        return array
    if array.dtype == np.dtype("V2"):  # what `np.save` makes of bfloat16
        return array.view(info.data_type.numpy)
    return array.astype(info.data_type.numpy) if array.dtype.name == DataType.FLOAT32 else array
