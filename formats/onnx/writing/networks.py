"""Adding layers, and whole networks, to a graph."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import DataType, INetwork, Layer, OutputSlot, TensorInfo
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.metadata import GRAPH, VALUE_INFO
from netwright.formats.onnx.writing.graph import DryRunGraph, Graph, Node, Value
from netwright.formats.onnx.writing.registry import Quantized, emitter_for

_RESHAPINGS = L.ReshapingDescriptor, L.TransposeDescriptor, L.StridedSliceDescriptor, L.ViewsDescriptor


def dry_run(layer: Layer, opset: int) -> None:
    if layer.computes:
        graph = DryRunGraph(opset)
        add_layer(graph, layer, [None if source is None else _value_of(graph, source) for source in layer.sources])


def whole_graph(network: INetwork, opset: int) -> Graph:
    graph = Graph(opset, name=network.name)
    graph.metadata, defaults = network.metadata.get(GRAPH, {}), network.input_defaults
    graph.inputs = [input_value(layer, layer.output.info) for layer in network.inputs]
    for value in graph.inputs:
        value.default = defaults[value.name].array if value.name in defaults else None
    for layer, value in zip(network.outputs, add_network(graph, network, graph.inputs), strict=True):
        graph.outputs.append((layer.name, output_value(layer, value, value.info)))
    return graph


def input_value(layer: Layer, info: TensorInfo) -> Value:
    return Value(info.data_type, info, name=layer.name, metadata=layer.metadata)


def output_value(layer: Layer, result: Value, info: TensorInfo) -> Value:
    value = result.seen_as(info)
    value.metadata = layer.metadata
    return value


def add_network(graph: Graph, network: INetwork, inputs: Sequence[Value]) -> list[Value]:
    """Add all the layers, reading `inputs`, and return the outputs."""
    values: dict[OutputSlot, Value] = {}
    for layer, value in zip(network.inputs, inputs, strict=True):
        values[layer.output] = value.seen_as(layer.output.info)
    graph.sized += values.values()
    for layer in network.layers:
        graph.value_info |= layer.metadata.get(VALUE_INFO, {})
        if layer.computes:
            results = add_layer(graph, layer, [None if source is None else values[source] for source in layer.sources])
            values.update(zip(layer.outputs, results, strict=True))
        elif layer.type_name == "Constant":
            values[layer.output] = _value_of(graph, layer.output)
    return [values[layer.source()] for layer in network.outputs]


def add_layer(graph: Graph, layer: Layer, inputs: Sequence[Value | None]) -> list[Value]:
    if (entry := emitter_for(layer.descriptor)) is None:
        raise Refusal("ONNX has no such operator")
    infos = [slot.info for slot in layer.outputs]
    quantized = [each for each in dict.fromkeys(inputs) if each and each.info.quantization]
    first = len(graph.nodes)
    takes_reals = entry.quantized is Quantized.REAL or _joins_quantized_layers(graph, layer)
    graph.layer, graph.output_infos = layer, infos
    if takes_reals:
        reals = {each: graph.dequantize(each) for each in quantized}
        inputs = [each and reals.get(each, each) for each in inputs]
        graph.output_infos = [info.with_type(DataType.FLOAT32) if info.quantization else info for info in infos]
    made = entry.emitter(graph, layer.descriptor, *inputs)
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
        elif isinstance(layer.descriptor, L.ReinterpretDescriptor) and _takes_over_name(slot):
            value.origin.name = slot.name
    for node in own:
        node.owner = node.owner or layer.name
    return [value.seen_as(info) for value, info in zip(results, infos, strict=True)]


def _joins_quantized_layers(graph: Graph, layer: Layer) -> bool:
    """ONNX Runtime fuses the int8 layers on either side of a reshaping only if that is in QDQ form too."""
    if graph.opset < 13 or not isinstance(layer.descriptor, _RESHAPINGS):
        return False
    source = layer.source()
    quantization, is_narrow = source.info.quantization, source.info.data_type.numpy.itemsize == 1
    return bool(quantization and quantization.axis is None and is_narrow and source.const_tensor is None)


def _needed(nodes: Sequence[Node], results: Sequence[Value]) -> list[Node]:
    """Without the DequantizeLinear of each tensor that the emitter took as stored after all."""
    read = {each.origin for node in nodes for each in node.inputs if each} | {each.origin for each in results}
    return [node for node in nodes if node.op_type != "DequantizeLinear" or node.outputs[0] in read]


def _takes_over_name(reinterpreted: OutputSlot) -> bool:
    """Both sides of a Reinterpret are one tensor in ONNX, and the reader gives the file's name to the second."""
    source = reinterpreted.layer.source()
    return reinterpreted.is_named and source.layer.computes and not source.is_named


def _value_of(graph: Graph, slot: OutputSlot) -> Value:
    if slot.constant is None:
        return Value(slot.info.data_type, slot.info)
    value = graph.initializer(slot.constant, slot.info, slot.name)
    value.metadata = slot.layer.metadata
    return value
