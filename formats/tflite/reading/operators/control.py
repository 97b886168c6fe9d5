"""Converts the operators that call subgraphs, and the resource variables that subgraphs share.

A body takes the variables after its own inputs, and returns them after its own outputs.
"""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import INetwork, OutputSlot, TensorInfo, dims, require
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.reading.scope import Resource, Value
from netwright.formats.tflite.tensors import zeros


@converts("VAR_HANDLE")
def variable_handle(node: Node) -> Resource:
    return Resource("/".join(filter(None, [node.option("container", ""), node.option("shared_name", "")])))


@converts("READ_VARIABLE")
def read_variable(node: Node) -> OutputSlot:
    return node.scope.variables[_variable(node, node.declared_output())]


@converts("ASSIGN_VARIABLE")
def assign_variable(node: Node) -> Sequence[Value]:
    scope, value = node.scope, node.input(1)
    if scope.is_initializing and _name(node) not in scope.variables:
        scope.declare(_name(node), value)
    elif scope.is_initializing:
        node.refuse("a variable that has a value before it is initialized")
    else:
        name = _variable(node, value.info)
        scope.variables[name] = scope.relabelled(value, scope.variables[name].info.quantization)
    return ()


def _name(node: Node) -> str:
    handle = node.values[0]
    return handle.name if isinstance(handle, Resource) else node.refuse("a handle that no VAR_HANDLE made")


def _variable(node: Node, info: TensorInfo) -> str:
    """Return the name of the node's variable, which starts as zeros of this type if nothing has initialized it."""
    if (name := _name(node)) not in node.scope.variables:
        if node.scope.is_body or not info.is_static:
            node.refuse("a variable that is not initialized")
        node.scope.declare(name, node.add_constant(zeros(info)))
    return name


@converts("CALL_ONCE")
def call_once(node: Node) -> Sequence[Value]:
    return node.scope.inline(node.option("init_subgraph_index"), [], initializing=True)


@converts("STABLEHLO_COMPOSITE")
def composite(node: Node) -> Sequence[Value]:
    return node.scope.inline(node.option("decomposition_subgraph_index"), _given(node))


@converts("IF")
def if_else(node: Node) -> Sequence[Value]:
    indices, given = [node.option("then_subgraph_index"), node.option("else_subgraph_index")], _given(node)[1:]
    if (condition := node.constant(0)) is not None:
        return node.scope.inline(indices[not condition.item()], given)
    if any(tensor.type == "RESOURCE" for tensor in node.operator.outputs):
        node.refuse("a resource for an output")
    names = _shared(node, indices)
    slots = _slots(node, given, names)
    infos = [_for_body(node, position, slot.info) for position, slot in enumerate(slots)]
    first, second = (_body(node, index, given, infos, names) for index in indices)
    if [info.rank for info in first.output_infos.values()] != [info.rank for info in second.output_infos.values()]:
        node.refuse("branches whose outputs differ in rank")
    if not first.outputs:
        return ()
    return _without_variables(node, L.if_else(node.input(), first, second, slots), names)


@converts("WHILE")
def while_loop(node: Node) -> Sequence[Value]:
    test, step, given = node.option("cond_subgraph_index"), node.option("body_subgraph_index"), _given(node)
    names = _shared(node, [test, step])
    slots = _slots(node, given, names)
    infos, earlier = [_for_body(node, position, slot.info) for position, slot in enumerate(slots)], None
    # A size that the body changes gets a name, which may make others change.
    while infos != earlier:
        body, earlier = _body(node, step, given, infos, names), infos
        results = list(body.output_infos.values())
        if [info.rank for info in infos] != [info.rank for info in results]:
            node.refuse("a value whose rank changes")
        infos = [_for_body(node, position, *pair) for position, pair in enumerate(zip(infos, results, strict=True))]
    condition = _body(node, test, given, infos, names)
    for output in list(condition.outputs)[1:]:
        if output.source().layer.computes:
            node.refuse("a condition that assigns a variable")
        condition.remove_layer(output)
    outputs = iter(_without_variables(node, L.while_loop(condition, body, slots), names))
    return [value if isinstance(value, Resource) else next(outputs) for value in given]


def _given(node: Node) -> list[Value]:
    require(None not in node.values, "an input is left out")
    return [value for value in node.values if value is not None]


def _shared(node: Node, indices: Sequence[int]) -> list[str]:
    """List the variables to pass in and out: all of them, if these subgraphs may touch one."""
    graphs = node.scope.source.file.subgraphs
    reaches = any(op.name in ("IF", "WHILE") or "VARIABLE" in op.name for i in indices for op in graphs[i].operators)
    return list(node.scope.variables) if reaches else []


def _slots(node: Node, given: Sequence[Value], names: Sequence[str]) -> list[OutputSlot]:
    return [*(value for value in given if isinstance(value, OutputSlot)), *(node.scope.variables[n] for n in names)]


def _for_body(node: Node, position: int, info: TensorInfo, returned: TensorInfo | None = None) -> TensorInfo:
    """Return the type of a body's input, with a name of its own for each size that is not fixed."""
    pairs = enumerate(zip(info.shape, (returned or info).shape, strict=True))
    return info.with_shape(
        a if isinstance(a, int) and dims.same_shape((a,), (b,)) else f"size{node.scope.depth}_{position}_{axis}"
        for axis, (a, b) in pairs
    )


def _body(node: Node, index: int, given: Sequence[Value], infos: list[TensorInfo], names: list[str]) -> INetwork:
    remaining = iter(infos)
    inputs = [value if isinstance(value, Resource) else next(remaining) for value in given]
    body = node.scope.read_body(index, inputs, dict(zip(names, remaining, strict=True)))
    if not all(info.is_declared for info in body.output_infos.values()):
        node.refuse("a result of a type that it lacks")
    return body


def _without_variables(node: Node, outputs: Sequence[OutputSlot], names: Sequence[str]) -> Sequence[OutputSlot]:
    """Update the variables from the last outputs, and return the others."""
    count = len(outputs) - len(names)
    node.scope.variables.update(zip(names, outputs[count:], strict=True))
    return outputs[:count]
