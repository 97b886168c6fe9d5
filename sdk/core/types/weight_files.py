"""Reads files of named arrays: safetensors and NumPy's `.npz`."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from netwright.core.errors import FileError, require
from netwright.core.files import PathLike, reading
from netwright.core.types.data_type import Array, DataType
from netwright.core.types.storage import read_only


def read_weights(path: PathLike, float_type: DataType | DTypeLike | None = None) -> dict[str, Array]:
    """Read the arrays of a weights file by name. They are read-only, so a network takes them without a copy.

    Args:
        path: A `.safetensors` or `.npz` file. bfloat16 is read from both.
        float_type: The type to give all floating-point arrays, such as "float32". By default, they keep theirs.
    """
    require(isinstance(path, str | os.PathLike), f"expected the path of a weights file, not {path!r:.80}")
    wanted = None if float_type is None else DataType.of(float_type)
    require(wanted is None or wanted.is_float, f"`float_type` must be a floating-point type, not {wanted}")
    arrays = _read(Path(path))
    for name, array in arrays.items():
        dtype = wanted.numpy if wanted and "float" in array.dtype.name else array.dtype
        arrays[name] = read_only(array.astype(dtype))  # a copy, whose memory nothing else holds
    return arrays


def _read(path: Path) -> dict[str, Array]:
    import zipfile
    import zlib

    import safetensors.numpy

    bfloat16 = DataType.BFLOAT16.numpy  # which also teaches NumPy that name, for safetensors
    if path.suffix.lower() not in (".safetensors", ".npz"):
        raise FileError(f"{path}: weights are read from .safetensors and .npz files; convert it, or give a dict")
    try:
        with reading(path), path.open("rb") as file:
            if path.suffix.lower() == ".safetensors":
                return safetensors.numpy.load_file(path)
            arrays = np.lib.npyio.NpzFile(file)
            # NumPy saves bfloat16, which it does not know, as two bytes without a type.
            return {name: each.view(bfloat16) if each.dtype == "V2" else each for name, each in arrays.items()}
    except (safetensors.SafetensorError, zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise FileError(f"{path}: cannot be read ({error}); it is damaged or not a weights file") from error
    except (TypeError, AttributeError) as error:
        raise FileError(f"{path}: holds something other than arrays of NumPy's types or bfloat16 ({error})") from error
