"""A network's metadata as a file's description, signatures and metadata buffers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from netwright.formats.converting import Refusal
from netwright.formats.tflite.attachments import is_attachment
from netwright.formats.tflite.reader import FOREIGN_METADATA
from netwright.formats.tflite.writing.encoding import Model, Signature
from netwright.formats.tflite.writing.graph import Graph, Tensor

_BUFFER = "tflite.metadata."
_STALE = ("OfflineMemoryAllocation", "model_control_dependencies")
"""Entries that refer to tensors or operators by their positions in the file that was read."""


def described(graph: Graph, metadata: Mapping[str, Any]) -> Model:
    buffers, foreign = {}, {}
    for key, value in metadata.items():
        if is_attachment(key, value):
            continue
        if isinstance(value, bytes) or (key.startswith(_BUFFER) and isinstance(value, str)):
            if (name := key.removeprefix(_BUFFER)) not in _STALE:
                buffers[name] = value if isinstance(value, bytes) else value.encode()
        elif key not in ("tflite.version", "tflite.description", "tflite.signatures"):
            foreign[key] = value
    if foreign:
        try:
            buffers[FOREIGN_METADATA] = json.dumps(foreign).encode()
        except (TypeError, ValueError) as error:
            raise Refusal(f"its metadata cannot be stored: {error}; give text, numbers, lists or bytes") from None
    stated = metadata.get("tflite.signatures", {} if "tflite.version" in metadata else {"serving_default": {}})
    signatures = {
        key: Signature(_named(graph.inputs, each.get("inputs", {})), _named(graph.outputs, each.get("outputs", {})))
        for key, each in stated.items()
        if not each.get("subgraph")
    }
    return Model(graph.subgraphs, str(metadata.get("tflite.description", "")), buffers, signatures)


def _named(tensors: Sequence[Tensor], stated: Mapping[str, str]) -> dict[str, Tensor]:
    """A tensor that the signature lacks, as after an edit, goes by its own name."""
    by_name = {tensor.name: tensor for tensor in tensors}
    kept = {alias: by_name[name] for alias, name in stated.items() if name in by_name}
    return kept | {name: tensor for name, tensor in by_name.items() if tensor not in kept.values() and name not in kept}
