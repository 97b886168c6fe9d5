"""Writes If and Loop, and restores the operators that the reader kept as StandIns."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, DataType, INetwork, TensorInfo, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.attributes import attribute_proto
from netwright.formats.onnx.writing.graph import Graph, Node, Value
from netwright.formats.onnx.writing.networks import body_graph
from netwright.formats.onnx.writing.registry import emits_stored
from netwright.formats.onnx.writing.signatures import HIGHEST_OPSET, LOWEST_OPSET, schema_of
from netwright.layers.control.conditional import known_truth
from netwright.layers.sizes import are_fixed


def _scalar(graph: Graph, value: Value, data_type: DataType) -> Value:
    return graph.cast(graph.scalar(value), data_type).seen_as(TensorInfo((), data_type))


@emits_stored(L.IfDescriptor)
def if_else(graph: Graph, descriptor: L.IfDescriptor, condition: Value, *inputs: Value) -> list[Value]:
    branches = {"then_branch": descriptor.then_branch, "else_branch": descriptor.else_branch}
    if (truth := known_truth(condition.info)) is not None:  # the other branch need not fit the inputs
        taken = branches["then_branch" if truth else "else_branch"]
        branches = dict.fromkeys(branches, taken)
    bodies = {name: body_graph(graph, body, inputs) for name, body in branches.items()}
    first, second = ([value.info.shape for _, value in body.outputs] for body in bodies.values())
    if any(map(dims.shapes_differ, first, second)):
        graph.require(11, "an If whose branches give different sizes")
    types = [info.data_type for info in graph.output_infos]
    return graph.ops("If", graph.cast(condition, DataType.BOOL), outputs=types, **bodies)


@emits_stored(L.LoopDescriptor)
def loop(
    graph: Graph, descriptor: L.LoopDescriptor, trip_count: Value | None, condition: Value | None, *inputs: Value
) -> list[Value]:
    count = descriptor.carried_count
    if not count:
        graph.require(11, "a Loop that carries nothing")
    body = body_graph(graph, descriptor.body, inputs[count:])
    body.inputs.insert(1, Value(DataType.BOOL, TensorInfo((), DataType.BOOL), name="condition"))
    name, goes_on = body.outputs[0]
    body.outputs[0] = name, _scalar(body, goes_on, DataType.BOOL)
    limit = trip_count and _scalar(graph, trip_count, DataType.INT64)
    # ONNX ignores the body's condition unless the loop is given one.
    starts = _scalar(graph, condition, DataType.BOOL) if condition else graph.constant(True)
    types = [info.data_type for info in graph.output_infos]
    results = graph.ops("Loop", limit, starts, *inputs[:count], outputs=types, body=body)
    stacks = zip(results[count:], graph.output_infos[count:], strict=True)
    return [*results[:count], *(_with_its_sizes(graph, *stack) for stack in stacks)]


def _with_its_sizes(graph: Graph, stack: Value, info: TensorInfo) -> Value:
    """Give a loop's stacked output its sizes. If the loop never runs, ONNX Runtime has 0 for each that varies."""
    count, *sizes = info.shape
    if (isinstance(count, int) and count) or are_fixed(sizes) or graph.opset < 14:  # an older Reshape takes no 0
        return stack
    known = [graph.shape(stack, [axis]) if size is UNKNOWN else size for axis, size in enumerate(sizes, 1)]
    return graph.reshape(stack, [graph.shape(stack, [0]), *known])


def opsets_for(descriptor: L.StandInDescriptor) -> list[int]:
    """List the standard opsets in which a StandIn's operator means what it meant in its file."""
    opsets = list(range(LOWEST_OPSET, HIGHEST_OPSET + 1))
    if descriptor.source_format != ".onnx" or (kept := json.loads(descriptor.parameters))["domain"]:
        return opsets

    def version(opset: int) -> int | None:
        schema = schema_of(kept["op_type"], opset)
        return None if schema is None else schema.since_version

    return [opset for opset in opsets if version(opset) == version(kept["opset"])]


@emits_stored(L.StandInDescriptor)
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
    kinds = kept["attribute_types"]
    attributes = {name: _attribute(graph, descriptor, name, kinds[name], captured) for name in descriptor.attributes}
    results = [Value(info.data_type, info) for info in descriptor.outputs]
    graph.nodes.append(Node(kept["op_type"], inputs[:count], results, attributes, domain, states_types=True))
    return results


def _attribute(graph: Graph, descriptor: L.StandInDescriptor, name: str, kind: str, captured: Sequence[Value]) -> Any:
    """Restore one attribute of a StandIn. Graphs and dense tensors become protos only when the file is encoded."""
    match value := descriptor.attributes[name]:
        case INetwork():
            return body_graph(graph, value, captured)
        case [INetwork(), *_]:
            return [body_graph(graph, each, captured) for each in value]
        case np.ndarray() | [np.ndarray(), *_] if kind in ("TENSOR", "TENSORS"):
            return value
    return attribute_proto(descriptor, name, value, kind)
