"""Writes state as resource variables, unless an operator keeps it in a variable tensor of its own."""

from contextlib import suppress

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, TensorInfo
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant, number
from netwright.formats.tflite.writing.guards import check_type, refuse_unless
from netwright.formats.tflite.writing.limits import MOVABLE
from netwright.formats.tflite.writing.registry import emit, emits


@emits(L.ReadStateDescriptor)
def read_state(graph: Graph, layer: Layer, descriptor: L.ReadStateDescriptor) -> None:
    refuse_unless(graph.index == 0, "a subgraph cannot defer a write until the run ends; keep the state outside it")
    refuse_unless(
        descriptor.growing_axis is None,
        f"the variable {descriptor.variable!r} grows, and LiteRT's have one shape; use `state_to_io` first",
    )
    if _is_variable_tensor(layer, descriptor.variable):
        return
    name, initial = descriptor.variable, layer.source()
    readers = [each for each in layer.network.layers if each.descriptor == descriptor]
    refuse_unless(len(readers) == 1, f"the variable {name!r} is read twice; use one ReadState's result for both")
    if initial.constant is not None:
        _declare(graph, name, constant(initial.constant, initial.info.quantization))
        graph.add("READ_VARIABLE", [_handle(graph, name)], layer.outputs)
        return
    check_type(initial, *MOVABLE, DataType.BOOL)
    info = initial.info
    shape = [size if isinstance(size, int) else 1 for size in info.shape]
    _declare(graph, name, constant(np.broadcast_to(np.zeros((), info.data_type.numpy), shape), info.quantization))
    _declare(graph, f"{name}/is_written", number(False, DataType.BOOL))
    is_written = graph.compute("READ_VARIABLE", [_handle(graph, f"{name}/is_written")], TensorInfo((), DataType.BOOL))
    stored = graph.compute("READ_VARIABLE", [_handle(graph, name)], info)
    graph.add("SELECT_V2", [is_written, stored, initial], layer.outputs)


@emits(L.WriteStateDescriptor)
def write_state(graph: Graph, layer: Layer, descriptor: L.WriteStateDescriptor) -> None:
    reader, name = layer.source().layer, descriptor.variable
    is_read = isinstance(reader.descriptor, L.ReadStateDescriptor) and reader.descriptor.variable == name
    refuse_unless(is_read, "`state` must come from the variable's ReadState")
    if _is_variable_tensor(reader, name):
        return
    graph.add("ASSIGN_VARIABLE", [_handle(graph, name), layer.source(1)], [])
    if reader.source().constant is None:
        graph.add("ASSIGN_VARIABLE", [_handle(graph, f"{name}/is_written"), number(True, DataType.BOOL)], [])


def _is_variable_tensor(reader: Layer, name: str) -> bool:
    """Tell whether a layer that reads the state becomes an operator that keeps it in a variable tensor."""
    for consumer in reader.output.consumers:
        if isinstance(consumer.layer.descriptor, L.RecurrentDescriptor | L.StandInDescriptor):
            dry_run = Graph()
            with suppress(Refusal):
                emit(dry_run, consumer.layer)
                variables = {t.name for each in dry_run.operators for t in each.inputs if t and t.is_variable}
                return name in variables
    return False


def _handle(graph: Graph, name: str) -> Tensor:
    handle = Tensor(TensorInfo((), DataType.INT32), type="RESOURCE")
    return graph.add("VAR_HANDLE", [], [handle], container="", shared_name=name).outputs[0]


def _declare(graph: Graph, name: str, initial: Tensor) -> None:
    """Give a variable its first value. One subgraph does so for all, and the main one calls it before anything else."""
    if not graph.operators or graph.operators[0].name != "CALL_ONCE":
        graph.add("CALL_ONCE", [], [], init_subgraph_index=Graph("initialize", graph).index)
        graph.operators.insert(0, graph.operators.pop())
    initializer = graph.subgraphs[graph.operators[0].options["init_subgraph_index"]]
    initializer.add("ASSIGN_VARIABLE", [_handle(initializer, name), initial], [])
