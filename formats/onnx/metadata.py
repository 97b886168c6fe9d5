"""Converts between our metadata and the doc strings, denotations and `metadata_props` of a graph and its parts."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from netwright.formats.common.conversion import Refusal

JSON_ENTRY = "netwright"
"""The key in `metadata_props` of what is not text."""
GRAPH = "onnx.graph"
"""In a network's metadata, that of the model's graph. A body's metadata is its graph's."""
VALUE_INFO = "onnx.value_info"
"""In a layer's metadata, that of its tensors, by name."""

_DOC_STRING, _DENOTATION, _AXES = "onnx.doc_string", "onnx.denotation", "onnx.axis_denotations"
_BYTES = "netwright.base64"

Described = GraphProto | NodeProto | TensorProto | ValueInfoProto


def metadata_of(proto: Described) -> dict[str, Any]:
    """Collect all that describes a graph, a node, a tensor or a value in one dict."""
    metadata: dict[str, Any] = {text_of(entry.key): text_of(entry.value) for entry in proto.metadata_props}
    if metadata.get(JSON_ENTRY, "").startswith("{"):
        with suppress(ValueError):  # it is somebody else's text
            others = from_json(metadata[JSON_ENTRY])
            del metadata[JSON_ENTRY]
            metadata |= others
    if proto.doc_string:
        metadata[_DOC_STRING] = text_of(proto.doc_string)
    if isinstance(proto, ValueInfoProto):
        if proto.type.denotation:
            metadata[_DENOTATION] = text_of(proto.type.denotation)
        if any(axes := [text_of(dim.denotation) for dim in proto.type.tensor_type.shape.dim]):
            metadata[_AXES] = axes
    return metadata


def describe(proto: Described, metadata: Mapping[str, Any]) -> None:
    """Store metadata in a proto. This is the inverse of `metadata_of`."""
    texts, others = split_texts({key: value for key, value in metadata.items() if key != VALUE_INFO})
    if _DOC_STRING in texts:
        proto.doc_string = texts.pop(_DOC_STRING)
    if isinstance(proto, ValueInfoProto) and proto.HasField("type"):
        if _DENOTATION in texts:
            proto.type.denotation = texts.pop(_DENOTATION)
        axes, denotations = proto.type.tensor_type.shape.dim, others.pop(_AXES, ())
        for axis, denotation in zip(axes, denotations, strict=True) if len(axes) == len(denotations) else ():
            if denotation:
                axis.denotation = denotation
    for key, value in (texts | ({JSON_ENTRY: to_json(others)} if others else {})).items():
        proto.metadata_props.add(key=key, value=value)


def split_texts(metadata: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """Split metadata into the entries that `metadata_props` holds as they are, and those for the JSON entry."""
    texts = {key: value for key, value in metadata.items() if isinstance(value, str) and key != JSON_ENTRY}
    return texts, {key: value for key, value in metadata.items() if key not in texts}


def to_json(data: Mapping[str, Any]) -> str:
    """Encode metadata as JSON, with any bytes in base64."""
    return json.dumps(data, default=_encoded)


def from_json(text: str) -> Any:
    """Decode what `to_json` made."""
    return json.loads(text, object_hook=lambda data: base64.b64decode(data[_BYTES]) if _BYTES in data else data)


def _encoded(value: object) -> dict[str, str]:
    if not isinstance(value, bytes):
        raise Refusal(f"its metadata holds {value!r:.80}; use JSON data or bytes")
    return {_BYTES: base64.b64encode(value).decode()}


def text_of(field: str | bytes) -> str:
    """Return a string field as text. Protobuf gives a string that is not UTF-8 as bytes."""
    return field.decode(errors="replace") if isinstance(field, bytes) else field
