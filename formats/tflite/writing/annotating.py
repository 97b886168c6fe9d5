"""The metadata of layers and of other signatures, as one entry that runtimes pass over."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from netwright import layers as L
from netwright.core import INetwork
from netwright.formats.tflite.annotations import DEBUG_INDEX, STATED_TYPE
from netwright.formats.tflite.memory_plans import PLAN
from netwright.formats.tflite.packing import PACKING
from netwright.formats.tflite.signatures import SIGNATURES
from netwright.formats.tflite.writing.graph import Graph
from netwright.strategies.serialization.codec import encode_metadata

IN_FIELDS = (DEBUG_INDEX, PACKING, PLAN, SIGNATURES, STATED_TYPE)
"""The keys whose values the file holds in its own way."""

_Place = tuple[str, str, Mapping[str, Any]]


def layer_metadata(subgraphs: Sequence[Graph], networks: Sequence[INetwork]) -> bytes | None:
    """What `annotations.LayerMetadata` reads. The subgraphs begin with those of the `networks`."""
    positions: dict[str, int] = {}
    tables: list[dict[str, dict[str, int]]] = [{} for _ in subgraphs]
    for index, (graph, table) in enumerate(zip(subgraphs, tables, strict=True)):
        places = [*_places_in(graph), *(_places_of(networks[index], index) if networks[index:] else ())]
        for kind, name, metadata in places:
            if (own := _own(metadata)) or kind == "operator":
                text = json.dumps(encode_metadata(own, f"the {kind} {name!r}"))
                table.setdefault(kind, {})[name] = positions.setdefault(text, len(positions))
    kept = {"values": list(map(json.loads, positions)), "subgraphs": tables}
    return json.dumps(kept, separators=(",", ":")).encode() if positions else None


def _places_in(graph: Graph) -> Iterator[_Place]:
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
        if operator.layer and operator.outputs and _own(operator.layer.metadata) != _own(operator.outputs[0].metadata):
            yield "operator", names[operator.outputs[0]], operator.layer.metadata


def _places_of(network: INetwork, index: int) -> Iterator[_Place]:
    if index:
        yield "network", "", network.metadata
    for layer in network.outputs:
        yield "output", layer.name, layer.metadata
    for layer in network.layers:
        if isinstance(layer.descriptor, L.ReadStateDescriptor | L.WriteStateDescriptor):
            yield layer.type_name, layer.descriptor.variable, layer.metadata


def _own(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in IN_FIELDS}
