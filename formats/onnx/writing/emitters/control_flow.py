"""Layers that hold bodies."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import UNKNOWN, DataType, INetwork, TensorInfo, dims
from netwright.formats.onnx.writing.graph import Graph, Value, without_names
from netwright.formats.onnx.writing.networks import add_network, input_value, output_value
from netwright.formats.onnx.writing.registry import Quantized, emits
from netwright.layers.control.conditional import known_truth
from netwright.strategies.decompositions.sizes import are_fixed


def body_graph(graph: Graph, body: INetwork, captured: Sequence[Value]) -> Graph:
    """A subgraph whose last inputs are not declared, but read from around it."""
    inner = graph.subgraph(body.name or "body")
    inner.metadata = body.metadata
    own = body.inputs[: len(body.inputs) - len(captured)]
    inner.inputs = [input_value(layer, without_names(layer.output.info)) for layer in own]
    results = add_network(inner, body, [*inner.inputs, *captured])
    for layer, value in zip(body.outputs, results, strict=True):
        inner.outputs.append((layer.name, output_value(layer, value, without_names(value.info))))
    return inner


def _scalar(graph: Graph, value: Value, data_type: DataType) -> Value:
    scalar = graph.reshape(value, ()) if value.info.rank else value
    return graph.cast(scalar, data_type).seen_as(TensorInfo((), data_type))


@emits(L.IfDescriptor, quantized=Quantized.STORED)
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


@emits(L.LoopDescriptor, quantized=Quantized.STORED)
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
    """If the loop never runs, ONNX Runtime gives 0 for each size that the body does not fix."""
    count, *sizes = info.shape
    if (isinstance(count, int) and count) or are_fixed(sizes) or graph.opset < 14:  # an older Reshape takes no 0
        return stack
    known = [graph.shape(stack, [axis]) if size is UNKNOWN else size for axis, size in enumerate(sizes, 1)]
    return graph.reshape(stack, [graph.shape(stack, [0]), *known])
