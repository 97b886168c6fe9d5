"""Restoring an operator that the reader kept whole."""

import json
from typing import Any

from netwright import layers as L
from netwright.core import INetwork
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.attributes import attribute_proto
from netwright.formats.onnx.writing.emitters.control_flow import body_graph
from netwright.formats.onnx.writing.graph import Graph, Node, Value
from netwright.formats.onnx.writing.registry import Quantized, emits
from netwright.formats.onnx.writing.signatures import HIGHEST_OPSET, LOWEST_OPSET, schema_of


def opsets_for(descriptor: L.StandInDescriptor) -> list[int]:
    """The standard opsets in which the operator means what it meant in its file."""
    opsets = list(range(LOWEST_OPSET, HIGHEST_OPSET + 1))
    if descriptor.source_format != ".onnx" or (kept := json.loads(descriptor.parameters))["domain"]:
        return opsets

    def version(opset: int) -> int | None:
        schema = schema_of(kept["op_type"], opset)
        return None if schema is None else schema.since_version

    return [opset for opset in opsets if version(opset) == version(kept["opset"])]


@emits(L.StandInDescriptor, quantized=Quantized.STORED)
def stand_in(graph: Graph, descriptor: L.StandInDescriptor, *inputs: Value | None) -> list[Value]:
    if descriptor.source_format != ".onnx":
        raise Refusal(f"{descriptor.operator} is not from an ONNX file; implement it with custom_operator")
    kept = json.loads(descriptor.parameters)
    domain, opset = kept["domain"], kept["opset"]
    if graph.opset not in opsets_for(descriptor):
        raise Refusal(
            f"it is kept as opset {opset} defines {kept['op_type']}, which opset {graph.opset} does otherwise"
        )
    if domain and graph.domains.setdefault(domain, opset) != opset:
        raise Refusal(f"its StandIns need two versions of the domain {domain!r}; replace those of one")
    count = len(inputs) - len(kept["captured"])
    captured = [each for each in inputs[count:] if each]

    def restored(value: Any) -> Any:
        match value:
            case INetwork():
                return body_graph(graph, value, captured)
            case list():
                return list(map(restored, value))
        return value

    attributes = {
        name: _attribute(descriptor, name, restored(value), kept["attribute_types"][name])
        for name, value in descriptor.attributes.items()
    }
    results = [Value(info.data_type, info) for info in descriptor.outputs]
    graph.nodes.append(Node(kept["op_type"], inputs[:count], results, attributes, domain, states_types=True))
    return results


def _attribute(descriptor: L.StandInDescriptor, name: str, value: Any, kind: str) -> Any:
    """Graphs and dense tensors stay as they are until the file is encoded."""
    is_deferred = kind in ("GRAPH", "TENSOR") or (kind in ("GRAPHS", "TENSORS") and value)
    return value if is_deferred and not isinstance(value, dict) else attribute_proto(descriptor, name, value, kind)
