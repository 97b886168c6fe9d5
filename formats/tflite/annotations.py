"""Converts a file's description and metadata entries to the metadata of networks and layers."""

import json
from contextlib import suppress
from typing import Any

from netwright.core.limits import reserve
from netwright.formats.tflite import memory_plans
from netwright.formats.tflite.schema import File
from netwright.strategies.serialization.codec import decode_metadata

BUFFER = "tflite.metadata."
"""Before the name of an entry, its key in `network.metadata`."""
FOREIGN_METADATA = "netwright.metadata"
"""The entry in which the writer keeps, as a JSON object, the metadata that the format has no field for."""
LAYER_METADATA = "netwright.layers"
"""The entry for the metadata of layers and of other signatures; see `LayerMetadata`."""
DEBUG_INDEX = "tflite.debug_metadata_index"
"""The key, for a layer or a network, of its position in the converter's entry "debug_metadata"."""
STATED_TYPE = "tflite.tensor"
"""The key, for an Input layer whose type Netwright lacks, of what the file states of it."""


class LayerMetadata:
    """Looks up the metadata that our writer has stored for layers, in the entry `LAYER_METADATA`.

    That entry's JSON has the distinct "values", encoded as in a `.nw` file, and "subgraphs".
    Each subgraph maps a kind of place, and then a name, to the position of a value. The kinds are "input", "output",
    "tensor", "operator" (by its first output, if the tensor's differs), "ReadState" and "WriteState" (by the
    variable), and "network". Names outlast a tool that changes the file; positions would not.
    """

    def __init__(self, file: File) -> None:
        self._places: dict[tuple[int, str, str], str] = {}
        self.is_read = False
        with suppress(LookupError, ValueError, TypeError, AttributeError):  # an entry of another form stays as bytes
            kept = json.loads(file.metadata[LAYER_METADATA])
            values = [json.dumps(value) for value in kept["values"] if decode_metadata(value) is not None]
            self._places = {
                (index, kind, name): values[position]
                for index, kinds in enumerate(kept["subgraphs"])
                for kind, names in kinds.items()
                for name, position in names.items()
            }
            self.is_read = True

    def find(self, subgraph: int, name: str, *kinds: str) -> dict[str, Any]:
        """Return a new dict of metadata, from the first of these kinds that has the name."""
        for kind in kinds:
            if text := self._places.get((subgraph, kind, name)):
                reserve(len(text), "the metadata of its layers")
                return decode_metadata(json.loads(text))
        return {}


def file_metadata(file: File, layers: LayerMetadata) -> dict[str, Any]:
    """Collect a file's version, description and metadata entries as the metadata of its network."""
    stated = {"version": file.version, "description": file.description}
    entries = dict(file.metadata)
    entries.pop(memory_plans.ENTRY, None)
    if layers.is_read:
        del entries[LAYER_METADATA]
    metadata: dict[str, Any] = {}
    with suppress(KeyError, ValueError, TypeError):
        metadata = {**json.loads(entries[FOREIGN_METADATA])}
        del entries[FOREIGN_METADATA]
    buffers = {BUFFER + name: content for name, content in entries.items()}
    return metadata | {f"tflite.{key}": value for key, value in stated.items() if value} | buffers


def debug_entry(index: int) -> dict[str, int]:
    """Return the metadata that records a debug index, or none if the file states none."""
    return {DEBUG_INDEX: index} if index >= 0 else {}
