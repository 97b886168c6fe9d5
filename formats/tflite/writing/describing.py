"""The metadata of networks as a file's description, signatures and metadata buffers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from netwright.core import INetwork
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite import memory_plans
from netwright.formats.tflite.annotations import BUFFER, FOREIGN_METADATA, LAYER_METADATA
from netwright.formats.tflite.attachments import is_attachment
from netwright.formats.tflite.signatures import SIGNATURES
from netwright.formats.tflite.writing.annotating import IN_FIELDS, layer_metadata
from netwright.formats.tflite.writing.encoding import Model, Signature
from netwright.formats.tflite.writing.graph import Graph, Tensor
from netwright.formats.tflite.writing.placing import memory_plan

_STALE = (memory_plans.ENTRY, "model_control_dependencies")
"""Entries that refer to tensors or operators by their positions in the file that was read."""


def described(subgraphs: Sequence[Graph], network: INetwork) -> Model:
    """The subgraphs begin with those of the network and of its other signatures."""
    description = str(network.metadata.get("tflite.description", ""))
    made = {
        memory_plans.ENTRY: memory_plan(subgraphs, network.metadata.get(memory_plans.PLAN, {})),
        LAYER_METADATA: layer_metadata(subgraphs, [network, *network.other_signatures.values()]),
    }
    buffers = _buffers(network.metadata) | {name: content for name, content in made.items() if content}
    return Model(subgraphs, description, buffers, _signatures(subgraphs, network))


def _buffers(metadata: Mapping[str, Any]) -> dict[str, bytes]:
    buffers, foreign = {}, {}
    for key, value in metadata.items():
        if is_attachment(key, value):
            continue
        if isinstance(value, bytes) or (key.startswith(BUFFER) and isinstance(value, str)):
            if (name := key.removeprefix(BUFFER)) not in _STALE:
                buffers[name] = value if isinstance(value, bytes) else value.encode()
        elif key not in ("tflite.version", "tflite.description", *IN_FIELDS):
            foreign[key] = value
    if foreign:
        try:
            buffers[FOREIGN_METADATA] = json.dumps(foreign).encode()
        except (TypeError, ValueError) as error:
            raise Refusal(f"its metadata cannot be stored: {error}; give text, numbers, lists or bytes") from None
    return buffers


def _signatures(subgraphs: Sequence[Graph], network: INetwork) -> dict[str, Signature]:
    usual: dict[str, Any] = {} if "tflite.version" in network.metadata else {"serving_default": {}}
    stated = [network.metadata.get(SIGNATURES, usual)]
    for key, other in network.other_signatures.items():
        own = other.metadata.get(SIGNATURES, {})
        stated.append(own if key in own else {key: next(filter(None, own.values()), {})})
    signatures = {}
    for index, (graph, own) in enumerate(zip(subgraphs, stated, strict=False)):
        for key, names in own.items():
            if names is None:
                continue
            if key in signatures:
                raise Refusal(f"two of its signatures are called {key!r}; rename the one in `other_signatures`")
            inputs, outputs = names.get("inputs", {}), names.get("outputs", {})
            signatures[key] = Signature(index, _named(graph.inputs, inputs), _named(graph.outputs, outputs))
    return signatures


def _named(tensors: Sequence[Tensor], stated: Mapping[str, str]) -> dict[str, Tensor]:
    """A tensor that the signature lacks, as after an edit, goes by its own name."""
    by_name = {tensor.name: tensor for tensor in tensors}
    kept = {alias: by_name[name] for alias, name in stated.items() if name in by_name}
    return kept | {name: tensor for name, tensor in by_name.items() if tensor not in kept.values() and name not in kept}
