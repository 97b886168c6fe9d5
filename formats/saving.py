"""Runs a format's writer for a path or a file object."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netwright.core import INetwork, require
from netwright.core.files import MemoryFile
from netwright.formats.common.memory import label_of, write_to
from netwright.formats.registry import suffix_of, write_file


def save_network(network: INetwork, target: Any, format: str | None, options: Mapping[str, Any]) -> None:
    """Write a network. A file object gets nothing until the whole content is ready."""
    is_path = isinstance(target, str | os.PathLike)
    is_stream = callable(getattr(target, "write", None))
    require(is_path or is_stream, f"expected the path of a file, or a binary file, not {target!r:.80}")
    path = Path(target) if is_path else MemoryFile(label_of(target))
    suffix = path.suffix.lower() if format is None else suffix_of(format)
    require(is_path or suffix, f'{path}: it has no suffix to tell the format; give one, as in `format="onnx"`')
    write_file(network, path, suffix, options)
    if not is_path:
        write_to(target, path.read_bytes())
