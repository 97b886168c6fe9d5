"""Makes a network from a function, and copies one network's layers into another.

A body is a nested network with explicit inputs, so every graph stays acyclic. A block is one that is copied in.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netwright.core import (
    UNKNOWN,
    Dim,
    INetwork,
    InvalidArgumentError,
    Layer,
    Operand,
    OutputSlot,
    SymbolicDim,
    TensorInfo,
    ValidationError,
    dims,
    require,
)
from netwright.core.errors import not_found
from netwright.core.graph.array_interface import is_tracing
from netwright.core.graph.editor import editor_of
from netwright.core.graph.fields import held
from netwright.core.graph.names import unused_name
from netwright.core.graph.specialization import specialized
from netwright.core.types.tensor import as_const_tensor
from netwright.layers.builders import builder, network_of
from netwright.layers.control.state import separate_variables

Body = INetwork | Callable[..., Any]
"""A network, or a function that builds on one slot for each input and returns a slot or several."""


def trace(function: Callable[..., Any], /, *infos: TensorInfo, **inputs: TensorInfo) -> INetwork:
    """Make a network of what a function does to slots, with NumPy's functions, Python's operators and the builders.

    Args:
        function: It is called once. A slot that it returns is the output "output", a tuple gives "output_0" and so
            on, and a dict or a named tuple names the outputs.
        infos: The types of inputs that are named after the function's first parameters.
        inputs: The type of each input, by name. They go to the parameters of those names, or else in order.

    Example:
        >>> network = nw.trace(lambda x: np.exp(x - x.max(-1, keepdims=True)), x=nw.TensorInfo(("batch", 2)))
        >>> network.output_infos
        {'output': float32[batch, 2]}
    """
    require(callable(function), f"`trace` takes a function, not {function!r:.80}")
    name = getattr(function, "__name__", "")
    network = INetwork(name if name.isidentifier() else "")
    signature = _signature(function)
    names = [each.name for each in signature.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names += [f"input_{index}" for index in range(len(names), len(infos))]
    slots = {name: network.add_input(name, info) for name, info in [*zip(names, infos, strict=False), *inputs.items()]}
    args, kwargs = _arguments(signature, slots)
    token = is_tracing.set(True)
    try:
        results = function(*args, **kwargs)
    finally:
        is_tracing.reset(token)
    if hasattr(results, "_fields"):
        results = dict(zip(results._fields, results, strict=True))
    elif isinstance(results, list | tuple):
        results = {f"output_{index}": result for index, result in enumerate(results)}
    for name, result in (results if isinstance(results, Mapping) else {"output": results}).items():
        require(not isinstance(result, bool), f"the output {name!r} is a Python bool; use `np.equal` for `==`")
        network.add_output(name, result)
    return network


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # it is written in C
        return inspect.signature(lambda *_: None)


def _arguments(signature: inspect.Signature, slots: dict[str, OutputSlot]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Pass the slots by name if the function has all those parameters, and otherwise in order."""
    parameters = list(signature.parameters)
    is_in_order = all(name not in parameters or parameters.index(name) == n for n, name in enumerate(slots))
    for args, kwargs in [((), slots), *([(list(slots.values()), {})] if is_in_order else [])]:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return args, kwargs
    raise InvalidArgumentError(
        f"the function takes ({', '.join(parameters)}), but the inputs are ({', '.join(slots)}); "
        "give a TensorInfo for each, as in trace(function, x=TensorInfo((1, 3)))"
    )


def as_body(body: Body, inputs: Sequence[TensorInfo], outer: INetwork) -> INetwork:
    """Return a body as a network. A function is called once, on inputs of these types, in the scope of `outer`."""
    if isinstance(body, INetwork):
        return body
    require(callable(body), f"a body is an INetwork or a function of slots, not {body!r:.80}")
    try:
        inspect.signature(body).bind(*inputs)
    except TypeError:
        raise InvalidArgumentError(f"a body needs one parameter for each of the {len(inputs)} inputs") from None
    network = INetwork()
    with editor_of(network).prefixing(editor_of(outer).prefix):
        results = body(*(network.add_input(f"input_{index}", info) for index, info in enumerate(inputs)))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        is_own = not isinstance(result, OutputSlot) or result.network is network
        require(is_own, "a body returns a tensor of the network around it; pass that tensor in `inputs`")
        network.add_output(f"output_{index}", result)
    return network


def body_sizes(field: str, body: INetwork, inputs: Sequence[TensorInfo]) -> dict[str, Dim]:
    """Check that `body` takes `inputs`, and return the size that each name in its own inputs then stands for."""
    declared = body.input_infos
    require(len(declared) == len(inputs), f"{field} takes {len(declared)} inputs, but is given {len(inputs)}")
    for (name, wanted), given in zip(declared.items(), inputs, strict=True):
        require(
            not wanted.conflicts_with(given),
            f"the input {name!r} of {field} is {wanted}, but is given {given}",
        )
    pairs = (
        pair for a, b in zip(declared.values(), inputs, strict=True) for pair in zip(a.shape, b.shape, strict=True)
    )
    return {dim.name: size for dim, size in pairs if not isinstance(dim, int) and dim.name}


def body_outputs(field: str, body: INetwork, inputs: Sequence[TensorInfo]) -> list[TensorInfo]:
    """The types that `body` returns, once it is shown to take `inputs`."""
    sizes = body_sizes(field, body, inputs)
    try:
        return [info.with_shape(dims.substitute(d, sizes) for d in info.shape) for info in body.output_infos.values()]
    except ValidationError as error:
        raise InvalidArgumentError(f"{field} is invalid: {error}") from None


def inline_body(body: Body, inputs: Sequence[OutputSlot], network: INetwork | None = None) -> list[OutputSlot]:
    """Copy the layers of `body` into `network`, by default that of `inputs`, and return its results."""
    infos, network = [slot.info for slot in inputs], network or inputs[0].network
    body = as_body(body, infos, network)
    with editor_of(network).prefixing(""):  # a function's layers have it already
        return _copy_into(network, specialized(body, body_sizes("the body", body, infos), {}), inputs)


def call_block(block: INetwork, args: Sequence[Operand], kwargs: Mapping[str, Operand]) -> Any:
    """Copy the layers of `block` into the network of the arguments, and return its only result or a tuple."""
    names = block.inputs.names
    require(len(args) <= len(names), f"{block!r} has the inputs {list(names)}, but is given {len(args)}")
    for name in kwargs:
        if name not in names:
            raise not_found("input", name, names)
        require(names.index(name) >= len(args), f"the input {name!r} of {block!r} is given twice")
    given = {**block.input_defaults, **dict(zip(names, args, strict=False)), **kwargs}
    require(len(given) == len(names), f"{block!r} also needs {[name for name in names if name not in given]}")
    has_slots = any(isinstance(each, OutputSlot) for each in given.values())
    require(has_slots, "calling a network on slots adds its layers; to run it on arrays, call `nw.compile(network)`")
    results = _block(block, [given[name] for name in names], name=block.name or None)
    return results[0] if len(results) == 1 else tuple(results)


@builder
def _block(block: INetwork, operands: list[Operand], *, name: str | None) -> list[OutputSlot]:
    network = network_of(operands)
    inputs = [
        each if isinstance(each, OutputSlot) else network.add_constant(as_const_tensor(each, info))
        for each, info in zip(operands, block.input_infos.values(), strict=True)
    ]
    copy = specialized(block, _block_sizes(block, [each.info for each in inputs], network), {})
    separate_variables(copy, network, editor_of(network).prefix)
    results = _copy_into(network, copy, inputs)
    copy.release_weights()
    return results


def _block_sizes(block: INetwork, inputs: Sequence[TensorInfo], network: INetwork) -> dict[str, Dim]:
    """Find what each of a block's dimensions becomes in `network`."""
    sizes = body_sizes("the block", block, inputs)
    growing, outer = editor_of(block).state_dimensions, editor_of(network).state_dimensions
    taken = {*outer, *growing, *editor_of(network).inputs.dimension_names}
    for name in growing:  # each copy's variables have a length of their own, unless an argument has it too
        size = sizes.get(name)
        if not (isinstance(size, SymbolicDim) and size.name):
            taken.add(own := unused_name(name, taken) if name in outer else name)
            sizes[name] = dims.as_dim(own)
    for (name, wanted), given in zip(block.input_infos.items(), inputs, strict=True):
        shape = tuple(dims.substitute(dim, sizes) for dim in wanted.shape)
        require(not dims.shapes_differ(shape, given.shape), f"the input {name!r} must be {wanted}, but is {given}")
    unknown = {name for name in editor_of(block).inputs.dimension_names if sizes.get(name, UNKNOWN) is UNKNOWN}
    for layer in (each for each in block.layers if each.computes):
        for _, size in held(layer.descriptor, SymbolicDim):
            lacking = unknown & dims.names_in(size)
            require(not lacking, f"its {layer} needs the size {size}, which the arguments do not tell; name that size")
    return sizes


def _copy_into(network: INetwork, source: INetwork, inputs: Sequence[OutputSlot]) -> list[OutputSlot]:
    """Add the layers of a private copy to `network`, in its open scope, and return the tensors of its outputs."""
    copies = {layer.output: slot for layer, slot in zip(source.inputs, inputs, strict=True)}
    for layer in source.layers:
        if layer.binding_id is None:
            sources = [None if each is None else copies[each] for each in layer.sources]
            copies.update(zip(layer.outputs, _add_like(layer, network, sources).outputs, strict=True))
    return [copies[layer.source()] for layer in source.outputs]


def _add_like(layer: Layer, network: INetwork, sources: Sequence[OutputSlot | None]) -> Layer:
    editor = editor_of(network)
    name = editor.prefix + layer.name
    if name in editor.others:
        name = editor.others.numbered(name if layer.is_named else re.sub(r"#\d+$", "", name))
    copy = network.add_layer(layer.descriptor, sources, name.removeprefix(editor.prefix))
    copy.is_named, copy.metadata = layer.is_named, layer.metadata
    if "scope" in layer.metadata:
        copy.metadata["scope"] = editor.prefix + layer.scope
    return copy
