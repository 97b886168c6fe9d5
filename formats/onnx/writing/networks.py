"""Builds the graph of a network, a body or a single layer, by calling the layers' emitters."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import DataType, INetwork, Layer, OutputSlot
from netwright.formats.onnx.metadata import GRAPH, VALUE_INFO
from netwright.formats.onnx.writing.graph import Graph, Node, Value, without_names
from netwright.formats.onnx.writing.registry import emitter_for

_RESHAPINGS = L.ReshapingDescriptor, L.TransposeDescriptor, L.StridedSliceDescriptor, L.ViewsDescriptor


def dry_run(layer: Layer, opset: int) -> None:
    """Write one layer to a throwaway graph, or raise `Refusal`."""
    if layer.computes:
        graph = Graph(opset, is_dry_run=True)
        _add_layer(graph, layer, [None if source is None else _value_of(graph, source) for source in layer.sources])


def whole_graph(network: INetwork, opset: int) -> Graph:
    """Build the main graph of a network, none of whose layers is refused."""
    graph = Graph(opset, name=network.name)
    graph.metadata, defaults = network.metadata.get(GRAPH, {}), network.input_defaults
    _add_network(graph, network, ())
    for value in graph.inputs:
        value.default = defaults[value.name].array if value.name in defaults else None
    return graph


def body_graph(graph: Graph, body: INetwork, captured: Sequence[Value]) -> Graph:
    """Build the subgraph for a body. Its last inputs are not declared, but are the `captured` values of `graph`."""
    inner = Graph(graph.opset, body.name or "body", is_body=True, is_dry_run=graph.is_dry_run)
    inner.metadata, inner.domains, inner.sized = body.metadata, graph.domains, graph.sized
    _add_network(inner, body, captured)
    return inner


def _add_network(graph: Graph, network: INetwork, captured: Sequence[Value]) -> None:
    """Give an empty graph the network's inputs, layers and outputs."""
    for layer in network.inputs[: len(network.inputs) - len(captured)]:
        info = without_names(layer.output.info) if graph.is_body else layer.output.info
        graph.inputs.append(Value(info.data_type, info, name=layer.name, metadata=layer.metadata))
    inputs = zip(network.inputs, [*graph.inputs, *captured], strict=True)
    values = {layer.output: value.seen_as(layer.output.info) for layer, value in inputs}
    graph.sized = [*values.values(), *graph.sized]
    for layer in network.layers:
        graph.value_info |= layer.metadata.get(VALUE_INFO, {})
        if layer.computes:
            if "scope" in layer.metadata:
                graph.scopes[layer.name] = layer.scope
            results = _add_layer(graph, layer, [None if source is None else values[source] for source in layer.sources])
            values.update(zip(layer.outputs, results, strict=True))
        elif layer.type_name == "Constant":
            values[layer.output] = _value_of(graph, layer.output)
    for layer in network.outputs:
        result = values[layer.source()]
        declared = result.seen_as(without_names(result.info) if graph.is_body else result.info)
        declared.metadata = layer.metadata
        graph.outputs.append((layer.name, declared))


def _add_layer(graph: Graph, layer: Layer, inputs: Sequence[Value | None]) -> list[Value]:
    """Call a layer's emitter, with any DequantizeLinear and QuantizeLinear around it, and name what it adds."""
    emitter, takes_stored = emitter_for(layer.descriptor)
    infos = [slot.info for slot in layer.outputs]
    quantized = [each for each in dict.fromkeys(inputs) if each and each.info.quantization]
    first = len(graph.nodes)
    takes_reals = not takes_stored or _joins_quantized_layers(graph, layer)
    graph.layer, graph.output_infos = layer, infos
    if takes_reals:
        reals = {each: graph.dequantize(each) for each in quantized}
        inputs = [each and reals.get(each, each) for each in inputs]
        graph.output_infos = [info.with_type(DataType.FLOAT32) if info.quantization else info for info in infos]
    made = emitter(graph, layer.descriptor, *inputs)
    results = [made] if isinstance(made, Value) else list(made)
    main = next((node for node in graph.nodes[first:] if any(each in results for each in node.outputs)), None)
    if takes_reals:
        results = [graph.quantize(v, info) if info.quantization else v for v, info in zip(results, infos, strict=True)]
    own = graph.nodes[first:] = _needed(graph.nodes[first:], results)
    if any(node.op_type.endswith("uantizeLinear") and "axis" in node.attributes for node in own):
        graph.require(13, "quantization per axis")
    if own:
        main = main or own[-1]
        main.name, main.metadata = layer.name, layer.metadata
    fresh = {each for node in own for each in node.outputs if each}
    for value, slot in zip(results, layer.outputs, strict=True):
        if value.origin in fresh and not value.origin.name:
            value.origin.name, value.origin.known = slot.name, slot.info
        elif isinstance(layer.descriptor, L.ReinterpretDescriptor) and slot.is_named:
            source = layer.source()  # both are one tensor in ONNX, whose name the reader gives to the second
            if source.layer.computes and not source.is_named:
                value.origin.name = slot.name
    for node in own:
        node.owner = node.owner or layer.name
    return [value.seen_as(info) for value, info in zip(results, infos, strict=True)]


def _joins_quantized_layers(graph: Graph, layer: Layer) -> bool:
    """Tell whether a reshaping of int8 goes in QDQ form, without which ONNX Runtime fuses neither neighbour."""
    if graph.opset < 13 or not isinstance(layer.descriptor, _RESHAPINGS):
        return False
    source = layer.source()
    quantization, is_narrow = source.info.quantization, source.info.data_type.numpy.itemsize == 1
    return bool(quantization and quantization.axis is None and is_narrow and source.const_tensor is None)


def _needed(nodes: Sequence[Node], results: Sequence[Value]) -> list[Node]:
    """Leave out the DequantizeLinear of each tensor that the emitter took as stored after all."""
    read = {each.origin for node in nodes for each in node.inputs if each} | {each.origin for each in results}
    return [node for node in nodes if node.op_type != "DequantizeLinear" or node.outputs[0] in read]


def _value_of(graph: Graph, slot: OutputSlot) -> Value:
    if slot.constant is None:
        return Value(slot.info.data_type, slot.info)
    value = graph.initializer(slot.constant, slot.info, slot.name)
    value.metadata = slot.layer.metadata
    return value
