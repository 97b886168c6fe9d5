"""Stores the metadata of networks and layers as a file's description and entries, for `annotations` to read back."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from netwright import layers as L
from netwright.core import INetwork
from netwright.core.graph.layer import scope_of
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite import memory_plans
from netwright.formats.tflite.annotations import BUFFER, DEBUG_INDEX, FOREIGN_METADATA, LAYER_METADATA, STATED_TYPE
from netwright.formats.tflite.attachments import is_attachment
from netwright.formats.tflite.memory_plans import PLAN
from netwright.formats.tflite.packing import PACKING
from netwright.formats.tflite.signatures import SIGNATURES
from netwright.formats.tflite.writing.encoding import Model
from netwright.formats.tflite.writing.graph import Graph, with_scope
from netwright.formats.tflite.writing.memory_plan import memory_plan
from netwright.formats.tflite.writing.signatures import signatures_of
from netwright.strategies.serialization.codec import encode_metadata

_STALE = (memory_plans.ENTRY, "model_control_dependencies")
"""Entries that refer to tensors or operators by their positions in the file that was read."""
_IN_FIELDS = (DEBUG_INDEX, PACKING, PLAN, SIGNATURES, STATED_TYPE)
"""The keys whose values the file holds in its own way."""
_Place = tuple[str, str, Mapping[str, Any]]


def model_of(subgraphs: Sequence[Graph], network: INetwork) -> Model:
    """Gather all that the file holds. The subgraphs begin with those of the network and of its other signatures."""
    description = str(network.metadata.get("tflite.description", ""))
    made = {
        memory_plans.ENTRY: memory_plan(subgraphs, network.metadata.get(memory_plans.PLAN, {})),
        LAYER_METADATA: _layer_metadata(subgraphs, [network, *network.other_signatures.values()]),
    }
    buffers = _buffers(network.metadata) | {name: content for name, content in made.items() if content}
    return Model(subgraphs, description, buffers, signatures_of(subgraphs, network))


def _buffers(metadata: Mapping[str, Any]) -> dict[str, bytes]:
    """Make an entry of each value in bytes, and one JSON entry of the values that the format has no place for."""
    buffers, foreign = {}, {}
    for key, value in metadata.items():
        if is_attachment(key, value):
            continue
        if isinstance(value, bytes) or (key.startswith(BUFFER) and isinstance(value, str)):
            if (name := key.removeprefix(BUFFER)) not in _STALE:
                buffers[name] = value if isinstance(value, bytes) else value.encode()
        elif key not in ("tflite.version", "tflite.description", *_IN_FIELDS):
            foreign[key] = value
    if foreign:
        try:
            buffers[FOREIGN_METADATA] = json.dumps(foreign).encode()
        except (TypeError, ValueError) as error:
            raise Refusal(f"its metadata cannot be stored: {error}; give text, numbers, lists or bytes") from None
    return buffers


def _layer_metadata(subgraphs: Sequence[Graph], networks: Sequence[INetwork]) -> bytes | None:
    """Encode the entry that `annotations.LayerMetadata` reads. The subgraphs begin with those of the `networks`."""
    positions: dict[str, int] = {}
    tables: list[dict[str, dict[str, int]]] = [{} for _ in subgraphs]
    for index, (graph, table) in enumerate(zip(subgraphs, tables, strict=True)):
        places = [*_places_in(graph), *(_places_of(networks[index], index) if networks[index:] else ())]
        for kind, name, metadata in places:
            own = _own(metadata)
            if kind in ("tensor", "operator") and own.get("scope") == scope_of(name, {}):  # the reader finds that
                del own["scope"]
            if own or kind == "operator":
                text = json.dumps(encode_metadata(own, f"the {kind} {name!r}"))
                table.setdefault(kind, {})[name] = positions.setdefault(text, len(positions))
    kept = {"values": list(map(json.loads, positions)), "subgraphs": tables}
    return json.dumps(kept, separators=(",", ":")).encode() if positions else None


def _places_in(graph: Graph) -> Iterator[_Place]:
    """Yield the kind, the name and the metadata of each tensor, and of each operator whose metadata differs."""
    # Emitters make new tensors of constants, with the old name.
    networks = dict.fromkeys(operator.layer.network for operator in graph.operators if operator.layer)
    layers = (layer for network in networks for layer in network.layers if layer.metadata)
    constants = {layer.output.name: layer for layer in layers if isinstance(layer.descriptor, L.ConstantDescriptor)}
    names, inputs = graph.tensor_names(), set(graph.inputs)
    for tensor, name in names.items():
        layer = None if tensor.data is None else constants.get(tensor.name)
        values = layer.output.constant if layer else None
        is_same = values is not None and tensor.data is not None and values.ctypes.data == tensor.data.ctypes.data
        yield "input" if tensor in inputs else "tensor", name, layer.metadata if layer and is_same else tensor.metadata
    for operator in graph.operators:
        if operator.layer and operator.outputs:
            metadata = with_scope(operator.layer)
            if _own(metadata) != _own(operator.outputs[0].metadata):
                yield "operator", names[operator.outputs[0]], metadata


def _places_of(network: INetwork, index: int) -> Iterator[_Place]:
    """Yield the kind, the name and the metadata of what has no tensor of its own: outputs, states and signatures."""
    if index:
        yield "network", "", network.metadata
    for layer in network.outputs:
        yield "output", layer.name, layer.metadata
    for layer in network.layers:
        if isinstance(layer.descriptor, L.ReadStateDescriptor | L.WriteStateDescriptor):
            yield layer.type_name, layer.descriptor.variable, layer.metadata


def _own(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in _IN_FIELDS}
