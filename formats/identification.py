"""Finds out what a file really is. It is asked only once a reader has failed, so a wrong guess refuses nothing."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from netwright.core import NetwrightError
from netwright.formats.common.errors import LFS_POINTER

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


def diagnose(path: Path) -> str | None:
    """Say what the file is and what to do about it, if it is plainly not what its suffix says."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if path.suffix.lower() not in _OWN:  # a user's format may well be text, an archive or one of ours
        return _first_match(_NOT_DOWNLOADED, head)
    if re.match(rb'.{4}\0{4}\{\s*["}]', head, re.DOTALL):
        suffix = ".nw"
        if path.suffix.lower() != suffix and not _has_network(path, int.from_bytes(head[:8], "little")):
            return "is a plain safetensors file, with weights but no network; build the network in code"
    elif head[4:8] == b"TFL3":
        suffix = ".tflite"
    elif foreign := _first_match(_FOREIGN, head):
        return foreign
    elif re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", head):  # the IR version, then another field
        suffix = ".onnx"
    elif path.suffix.lower() != ".armnn" and _is_armnn(path):
        suffix = ".armnn"
    else:
        return None
    if suffix == path.suffix.lower():
        return None
    return f"is {_OWN[suffix]}, but the suffix picks the format; rename it to {path.with_suffix(suffix).name}"


def _first_match(diagnoses: dict[bytes, str], head: bytes) -> str | None:
    return next((text for pattern, text in diagnoses.items() if re.match(pattern, head, re.DOTALL)), None)


def _has_network(path: Path, header_size: int) -> bool:
    """Whether a safetensors file has the entry that makes it a `.nw` file."""
    return bool(re.search(rb'"netwright"\s*:\s*"', np.memmap(path, np.uint8, "r")[8 : 8 + header_size].data))


def _is_armnn(path: Path) -> bool:
    """Whether the file decodes as an Arm NN model. These have no mark to look for."""
    from netwright.formats.armnn.reading.decoding import MALFORMED, decode  # loads flatbuffers

    with suppress(NetwrightError, *MALFORMED):
        root = decode(np.memmap(path, np.uint8, "r").data)
        return bool(root.layers) and all(each.has("layer") for each in root.layers)
    return False
