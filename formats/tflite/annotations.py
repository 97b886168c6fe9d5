"""A file's description and metadata entries, as the metadata of networks."""

import json
from contextlib import suppress
from typing import Any

from netwright.formats.tflite.schema import File

BUFFER = "tflite.metadata."
"""Before the name of an entry, its key in `network.metadata`."""
FOREIGN_METADATA = "netwright.metadata"
"""The entry in which the writer keeps, as a JSON object, the metadata that the format has no field for."""


def file_metadata(file: File) -> dict[str, Any]:
    stated = {"version": file.version, "description": file.description}
    buffers = {BUFFER + name: content for name, content in file.metadata.items()}
    metadata: dict[str, Any] = {}
    with suppress(KeyError, ValueError, TypeError):  # an entry of another form stays as bytes
        metadata = {**json.loads(file.metadata[FOREIGN_METADATA])}
        del buffers[BUFFER + FOREIGN_METADATA]
    return metadata | {f"tflite.{key}": value for key, value in stated.items() if value} | buffers
