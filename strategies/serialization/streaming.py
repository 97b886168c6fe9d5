"""Writes a safetensors file a piece at a time. The library would need a whole copy of each transposed view."""

import json
from collections.abc import Mapping
from typing import Any

from netwright.core import Array, UnsupportedError
from netwright.core.files import ModelFile
from netwright.core.progress import counting
from netwright.core.types.chunks import byte_chunks

# In the order in which the library stores them: wide types first, so that every tensor is aligned.
_TYPE_CODES = {
    "uint64": "U64",
    "int64": "I64",
    "float64": "F64",
    "float32": "F32",
    "uint32": "U32",
    "int32": "I32",
    "bfloat16": "BF16",
    "float16": "F16",
    "uint16": "U16",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}
LONGEST_HEADER = 100_000_000


def write_safetensors(path: ModelFile, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    """Write the same bytes as `safetensors.numpy.save_file` does."""
    types = list(_TYPE_CODES)
    keys = sorted(arrays, key=lambda key: (types.index(arrays[key].dtype.name), key))
    header: dict[str, Any] = {"__metadata__": metadata}
    size = 0
    for key in keys:
        array = arrays[key]
        offsets = size, (size := size + array.nbytes)
        header[key] = {"dtype": _TYPE_CODES[array.dtype.name], "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > LONGEST_HEADER:
        raise UnsupportedError(
            f"the layers and metadata take {len(text):,} bytes, and a .nw file holds {LONGEST_HEADER:,} beside its "
            "weights; keep large data in constants, or split the network"
        )
    with path.open("wb") as file, counting("bytes", size) as count:
        file.write(len(text).to_bytes(8, "little") + text)
        for key in keys:
            for chunk in byte_chunks(arrays[key]):
                count.done += file.write(chunk)
