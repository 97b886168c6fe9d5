"""A model's inputs and outputs as NumPy's `.npy` and `.npz` files. Nothing is ever pickled or unpickled."""

import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.lib.format import read_array, write_array

from netwright.core import Array, DataType, FileError, TensorInfo, require
from netwright.core.errors import not_found
from netwright.core.files import reading, replacing


def read_inputs(sources: Iterable[tuple[str | None, Path]], infos: Mapping[str, TensorInfo]) -> dict[str, Array]:
    """The inputs in `sources`: files, each with the name of its input or None.

    An archive names its arrays. Arrays without a name go, in order, to the inputs that are left.
    """
    inputs: dict[str, Array] = {}
    unnamed: list[tuple[Path, Array]] = []
    for input_name, path in sources:
        for name, array in _labelled(input_name, path, infos):
            if name is None:
                unnamed.append((path, array))
                continue
            if name not in infos:
                raise FileError(f"{path}: {not_found('input', name, infos)}")
            require(name not in inputs, f"{path}: the input {name!r} is given twice; give it once")
            inputs[name] = array
    left = [name for name in infos if name not in inputs]
    if len(unnamed) > len(left):
        raise FileError(f"{unnamed[len(left)][0]}: no input is left for it; the model's inputs are {list(infos)}")
    inputs.update(zip(left, (array for _, array in unnamed), strict=False))
    return {name: _restored(array, infos[name]) for name, array in inputs.items()}


def check_holds(path: Path, names: Collection[str]) -> None:
    """Refuse a file that could not hold outputs with these names, before any time is spent on them."""
    if not _is_archive(path):
        require(len(names) <= 1, f"{path}: a .npy file holds one array, but the outputs are {list(names)}; use .npz")
        return
    for name in names:
        require(
            zipfile.ZipInfo(name).filename == name,
            f"{path}: a zip archive cannot hold the name {name!r}; rename that output",
        )


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """If writing fails, an old file stays whole."""
    check_holds(path, outputs)
    with replacing(path) as temporary, temporary.open("wb") as file:
        if not _is_archive(path):
            (array,) = outputs.values()
            write_array(file, _storable(array), allow_pickle=False)
            return
        # `np.savez` takes names as keywords, where "file" and "allow_pickle" mean something else.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    write_array(member, _storable(array), allow_pickle=False)


def _labelled(name: str | None, path: Path, inputs: Collection[str]) -> list[tuple[str | None, Array]]:
    arrays = _read(path)
    if name is not None:
        if name not in arrays and len(arrays) != 1:
            raise FileError(f"{path}: {not_found('array', name, map(str, arrays))}")
        return [(name, arrays[name] if name in arrays else next(iter(arrays.values())))]
    # `np.savez(path, a, b)` makes these names up.
    made_up = all(key == f"arr_{index}" and key not in inputs for index, key in enumerate(arrays))
    return [(None if made_up else key, array) for key, array in arrays.items()]


def _read(path: Path) -> dict[str | None, Array]:
    with reading(path), path.open("rb") as file:
        is_archive = _is_archive(path)
        try:
            if not is_archive:
                return {None: read_array(file, allow_pickle=False)}
            with zipfile.ZipFile(file) as archive:
                return {
                    member.removesuffix(".npy"): read_array(archive.open(member), allow_pickle=False)
                    for member in archive.namelist()
                }
        except Exception as error:  # NumPy's header parser and the decompressors raise many kinds
            raise FileError(
                f"{path}: is not a {path.suffix} file of numbers ({error}); "
                f"write it with `numpy.{'savez' if is_archive else 'save'}`"
            ) from error


def _is_archive(path: Path) -> bool:
    if path.suffix.lower() not in (".npy", ".npz"):
        raise FileError(f"{path}: inputs and outputs are NumPy files; use .npy or .npz")
    return path.suffix.lower() == ".npz"


def _storable(array: Array) -> Array:
    """The format has no bfloat16, and float32 holds every such value."""
    return array.astype(np.float32) if array.dtype.name == DataType.BFLOAT16 else array


def _restored(array: Array, info: TensorInfo) -> Array:
    if info.data_type is not DataType.BFLOAT16:
        return array
    if array.dtype == np.dtype("V2"):  # what `np.save` makes of bfloat16
        return array.view(info.data_type.numpy)
    return array.astype(info.data_type.numpy) if array.dtype.name == DataType.FLOAT32 else array
