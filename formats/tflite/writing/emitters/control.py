"""Writes If and Loop, as operators that call subgraphs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, DataType, Layer, OutputSlot, TensorInfo, dims
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant, ints, number
from netwright.formats.tflite.writing.guards import check_type
from netwright.formats.tflite.writing.limits import MOVABLE
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.control.conditional import known_truth

_FLAG = TensorInfo((), DataType.BOOL)
_SIZE_OPERATORS = {
    "+": "ADD",
    "*": "MUL",
    "//": "FLOOR_DIV",
    "min": "MINIMUM",
    "max": "MAXIMUM",
    "broadcast": "MAXIMUM",
}


@emits(L.IfDescriptor)
def if_else(graph: Graph, layer: Layer, descriptor: L.IfDescriptor) -> None:
    condition, *inputs = (graph.tensor(slot) for slot in layer.connected_sources)
    branches = descriptor.then_branch, descriptor.else_branch
    if (holds := known_truth(layer.source().info)) is not None:  # the other branch need not fit the inputs
        for slot, result in zip(layer.outputs, graph.add_layers(branches[not holds], inputs), strict=True):
            graph.copy(result, slot)
        return
    first, second = (Graph(body.name, graph).add_network(body).index for body in branches)
    graph.add("IF", [condition, *inputs], layer.outputs, then_subgraph_index=first, else_subgraph_index=second)


@emits(L.LoopDescriptor)
def loop(graph: Graph, layer: Layer, descriptor: L.LoopDescriptor) -> None:
    """Write a WHILE. It carries the iteration, whether to go on, the body's other inputs, the trip count and stacks."""
    trips, condition, *slots = layer.sources
    changing, network = descriptor.carried_count, descriptor.body
    limit = [graph.cast(graph.scalar(trips), DataType.INT64)] if trips is not None else []
    stacks = [_Stack(slot) for slot in layer.outputs[changing:]]
    first = [number(0, DataType.INT64), graph.scalar(np.array(True) if condition is None else condition)]
    first += [*(graph.tensor(slot) for slot in slots if slot is not None), *limit]
    stacked = [stack.begin(graph, layer) for stack in stacks]
    infos = [first[0].info, _FLAG, *list(network.input_infos.values())[1:], *(each.info for each in limit)]
    infos += [info for stack in stacks for info in stack.infos]

    test, body = Graph(f"{layer.name}/condition", graph), Graph(network.name or f"{layer.name}/body", graph)
    test.inputs, body.inputs = [Tensor(info) for info in infos], [Tensor(info) for info in infos]
    goes_on = test.inputs[1]
    if limit:
        is_early = test.elementwise("LESS", test.inputs[0], test.inputs[len(first) - 1])
        goes_on = test.elementwise("LOGICAL_AND", goes_on, is_early)
    test.set_outputs([goes_on], [""])

    iteration, held = body.inputs[0], iter(body.inputs[len(first) :])
    flag, *results = body.add_layers(network, [iteration, *body.inputs[2 : 2 + len(slots)]])
    changed = [body.elementwise("ADD", iteration, number(1, DataType.INT64)), body.scalar(flag), *results[:changing]]
    for stack, result in zip(stacks, results[changing:], strict=True):
        changed += stack.extend(body, [next(held) for _ in stack.infos], result, iteration)
    body.set_outputs(changed, [tensor.name for tensor in changed])
    body.outputs[2 + changing : 2 + changing] = body.inputs[2 + changing : len(first)]

    last = [Tensor(info) for info in infos]
    last[2 : 2 + changing] = map(graph.tensor, layer.outputs[:changing])
    inputs = [*first, *(tensor for tensors in stacked for tensor in tensors)]
    graph.add("WHILE", inputs, last, cond_subgraph_index=test.index, body_subgraph_index=body.index)
    held = iter(last[len(first) :])
    for stack in stacks:
        stack.finish(graph, [next(held) for _ in stack.infos], last[0])


class _Stack:
    """Collects one result of every iteration: in place if its size is fixed, and else appended to a flat vector.

    The loop carries a tensor for each of `infos`: the values, and then each size that varies.
    """

    def __init__(self, slot: OutputSlot) -> None:
        is_narrow = slot.info.data_type in (DataType.FLOAT16, DataType.BFLOAT16)
        if not is_narrow:
            check_type(slot, *MOVABLE, DataType.BOOL)
        self._slot, info = slot, slot.info.with_type(DataType.FLOAT32) if is_narrow else slot.info
        self._type = info.data_type
        self._in_place = info.is_static
        self._varying = [axis for axis, size in enumerate(info.shape[1:]) if not isinstance(size, int)]
        self.infos = [info if self._in_place else info.with_shape((UNKNOWN,))]
        self.infos += [TensorInfo((), DataType.INT32)] * len(self._varying)

    def begin(self, graph: Graph, loop: Layer) -> list[Tensor]:
        """Make the tensors that enter the loop. The sizes stay as they begin if it never runs."""
        info = self.infos[0]
        shape = info.static_shape if self._in_place else (0,)
        zero = constant(np.zeros((), info.data_type.numpy), info.quantization)
        empty = graph.compute("FILL", [ints(shape), zero], info.with_shape(shape))
        return [empty, *(_size(graph, loop, dims.to_tree(self._slot.info.shape[1 + axis])) for axis in self._varying)]

    def extend(self, body: Graph, held: Sequence[Tensor], result: Tensor, iteration: Tensor) -> list[Tensor]:
        """Add one iteration's result to the tensors that the body `held`, and return the new ones."""
        result = body.cast(result, self._type)
        info = result.info
        if self._slot.info.size == 0 and self._in_place:
            return list(held)
        if self._in_place:
            sizes = ints([1, *self._slot.info.static_shape[1:]])
            row = body.compute("RESHAPE", [result, sizes], info.with_shape((1, *info.shape)))
            start = body.elementwise("MUL", body.cast(iteration, DataType.INT32), ints([1] + [0] * info.rank))
            return [body.compute("DYNAMIC_UPDATE_SLICE", [held[0], row, start], self.infos[0])]
        flat = body.compute("RESHAPE", [result, ints([-1])], info.with_shape((info.size,)))
        joined = body.compute("CONCATENATION", [held[0], flat], self.infos[0])
        return [joined, *(body.sizes(result, axis) for axis in self._varying)]

    def finish(self, graph: Graph, held: Sequence[Tensor], iterations: Tensor) -> None:
        """Turn the tensors that leave the loop into the layer's output."""
        if self._in_place:
            graph.bind(self._slot, stack := graph.cast(held[0], self._slot.info.data_type))
            stack.name = self._slot.name
            return
        found, shape = iter(held[1:]), self._slot.info.shape
        entries = [graph.cast(iterations, DataType.INT32)]
        entries += [ints(size) if isinstance(size, int) else next(found) for size in shape[1:]]
        vector = graph.compute("PACK", entries, TensorInfo((len(shape),), DataType.INT32), values_count=len(shape))
        graph.add_as("RESHAPE", [held[0], vector], self._slot, self._type)


def _size(graph: Graph, loop: Layer, tree: Any) -> Tensor:
    """Compute a size, given as by `dims.to_tree`, from those of the loop's inputs. One that they leave open is 0."""
    size = dims.from_tree(tree)
    if isinstance(size, int) or size is UNKNOWN:
        return ints(size if isinstance(size, int) else 0)
    for slot in loop.connected_sources:
        if size in slot.info.shape:
            return graph.sizes(slot, slot.info.shape.index(size))
    if not isinstance(tree, list):
        return ints(0)
    operands = [_size(graph, loop, each) for each in tree[1:]]
    return functools.reduce(functools.partial(graph.elementwise, _SIZE_OPERATORS[tree[0]]), operands)
