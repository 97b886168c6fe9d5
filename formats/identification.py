"""Finds out what a file really is. It is asked only if nothing else tells the format, or once a reader has failed."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from netwright.core import FileError, NetwrightError
from netwright.core.files import MemoryFile, ModelFile
from netwright.formats.common.errors import LFS_POINTER
from netwright.formats.common.memory import ParsedModel

_HEAD = 1024
_EXPORT = "export the model to ONNX or TFLite"
_OWN = {
    ".nw": "a Netwright network",
    ".onnx": "an ONNX model",
    ".tflite": "a TFLite model",
    ".armnn": "an Arm NN model",
}
_TEXT = rb"(\xef\xbb\xbf)?\s*"
# Patterns of a file's first bytes. The first that fits counts.
_NOT_DOWNLOADED = {
    rb"\Z": "is empty; download or save it again",
    LFS_POINTER: "is a Git LFS pointer, not the file that it points to; fetch that with `git lfs pull`",
}
_FOREIGN = _NOT_DOWNLOADED | {
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": f"is a PyTorch checkpoint; {_EXPORT}",
    rb"PK\x03\x04": f"is a zip archive; unpack it, or if it is a PyTorch or Keras checkpoint, {_EXPORT}",
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|.{257}ustar": "is compressed or an archive; unpack it",
    rb"\x89HDF\r\n": f"is an HDF5 file, as Keras saves; {_EXPORT}",
    rb"GGUF": f"is a GGUF file; {_EXPORT}",
    rb"\x93NUMPY": "is a NumPy array, not a model; name the model's file",
    rb"\x80(\x02\x8a\x0al\xfc|[\x02\x03][c}\]]|[\x04\x05]\x95)": f"is a pickle or a PyTorch checkpoint; {_EXPORT}",
    _TEXT + rb"(?i:<(!doctype html|html|head|body))": "is an HTML page; download the file itself, not its web page",
    rb"[^\0-\x08\x0e-\x1f]{4,}\Z": "is text, not a model; read it, as it may say why a download failed",
}


def format_of(path: ModelFile) -> str:
    """Return the suffix of the stock format that the content is in, or raise an error that says what it is."""
    found = _identify(path, "") or (
        "is cut short, or is not a .nw, .onnx, .tflite or .armnn model; fetch it again, or give `format=`"
    )
    if found not in _OWN:
        raise FileError(f"{path}: {found}")
    return found


def diagnose(path: ModelFile, suffix: str) -> str | None:
    """Say what the file is and what to do about it, if it is plainly not in the format that it was read in."""
    if suffix not in _OWN:  # a user's format may well be text, an archive or one of ours
        return None if isinstance(path, ParsedModel) else _first_match(_NOT_DOWNLOADED, _head(path))
    if (found := _identify(path, suffix)) not in _OWN:
        return found
    if found == suffix:
        return None
    if isinstance(path, Path) and suffix == path.suffix.lower():
        return f"is {_OWN[found]}, but the suffix picks the format; rename it to {path.with_suffix(found).name}"
    return f'is {_OWN[found]}, not {_OWN[suffix]}; give `format="{found[1:]}"`'


def _identify(path: ModelFile, tried: str) -> str | None:
    """Return the suffix of a stock format, or the diagnosis of a foreign file. A reader has failed on it as `tried`."""
    if isinstance(path, ParsedModel):
        return ".onnx"
    head = _head(path)
    if re.match(rb'.{4}\0{4}\{\s*["}]', head, re.DOTALL):
        if tried != ".nw" and not _has_network(path, int.from_bytes(head[:8], "little")):
            return "is a plain safetensors file, with weights but no network; build the network in code"
        return ".nw"
    if head[4:8] == b"TFL3":
        return ".tflite"
    if foreign := _first_match(_FOREIGN, head):
        return foreign
    if re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", head):  # the IR version, then another field
        return ".onnx"
    return ".armnn" if tried != ".armnn" and _is_armnn(path) else None


def _head(path: ModelFile) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def _whole(path: ModelFile) -> memoryview:
    return memoryview(path.read_bytes()) if isinstance(path, MemoryFile) else np.memmap(path, np.uint8, "r").data


def _first_match(diagnoses: dict[bytes, str], head: bytes) -> str | None:
    return next((text for pattern, text in diagnoses.items() if re.match(pattern, head, re.DOTALL)), None)


def _has_network(path: ModelFile, header_size: int) -> bool:
    """Whether a safetensors file has the entry that makes it a `.nw` file."""
    return bool(re.search(rb'"netwright"\s*:\s*"', _whole(path)[8 : 8 + header_size]))


def _is_armnn(path: ModelFile) -> bool:
    """Whether the file decodes as an Arm NN model. These have no mark to look for."""
    from netwright.formats.armnn.reading.decoding import MALFORMED, decode  # loads flatbuffers

    with suppress(NetwrightError, *MALFORMED):
        root = decode(_whole(path))
        return bool(root.layers) and all(each.has("layer") for each in root.layers)
    return False
