"""Declares If, and what all layers with bodies share.

A body is a nested network with explicit inputs, so every graph stays acyclic.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    DataType,
    Dim,
    Family,
    INetwork,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    TensorInfo,
    ValidationError,
    dims,
    layer_type,
    require,
)
from netwright.core.graph.specialization import specialized
from netwright.layers.builders import apply_many, builder
from netwright.layers.checks import require_one_element

__all__ = ["IfDescriptor", "if_else"]

Body = INetwork | Callable[..., Any]
"""A network, or a function that builds on one slot for each input and returns a slot or several."""


def as_body(body: Body, inputs: Sequence[TensorInfo]) -> INetwork:
    """Return a body as a network. A function is called once, on the inputs of a new network that have these types."""
    if isinstance(body, INetwork):
        return body
    require(callable(body), f"a body is an INetwork or a function of slots, not {body!r:.80}")
    try:
        inspect.signature(body).bind(*inputs)
    except TypeError:
        raise InvalidArgumentError(f"a body needs one parameter for each of the {len(inputs)} inputs") from None
    network = INetwork()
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
    body = as_body(body, infos)
    body = specialized(body, body_sizes("the body", body, infos), {})
    copies = {layer.output: slot for layer, slot in zip(body.inputs, inputs, strict=True)}
    bindings = {*body.inputs, *body.outputs}
    for layer in body.layers:
        if layer not in bindings:
            sources = [None if source is None else copies[source] for source in layer.sources]
            copy = network.add_layer(layer.descriptor, sources, network.unique_name(layer.name))
            copy.metadata = layer.metadata
            copies.update(zip(layer.outputs, copy.outputs, strict=True))
    return [copies[layer.source()] for layer in body.outputs]


def require_condition(info: TensorInfo) -> None:
    """Refuse anything but one boolean."""
    require(info.data_type is DataType.BOOL, f"the condition is {info}, but must be bool")
    require_one_element("condition", info)


def known_truth(condition: TensorInfo) -> bool | None:
    """The value of a condition, or None if inference does not know it."""
    value = condition.elements[0] if condition.elements else None
    return bool(value) if isinstance(value, int) else None


def slot_list(name: str, slots: Sequence[OutputSlot]) -> list[OutputSlot]:
    """Return the argument `name` as a list, having refused anything but output slots in it."""
    listed = isinstance(slots, list | tuple) and all(isinstance(slot, OutputSlot) for slot in slots)
    require(listed, f"`{name}` is a list of output slots; a body adds its own constants")
    return list(slots)


@layer_type("If")
class IfDescriptor(BaseDescriptor):
    """Runs one of two bodies on `inputs`. Their outputs agree in number, type and rank; sizes may differ.

    Where inference knows the condition, only the branch that is taken has to fit the inputs.
    """

    family = Family.CONTROL
    then_branch: INetwork
    """The body that runs if the condition is true."""
    else_branch: INetwork
    """The body that runs if it is false."""

    def output_names(self) -> tuple[str, ...]:
        return tuple(f"output_{index}" for index in range(len(self.then_branch.outputs)))

    def infer(self, condition: TensorInfo, *inputs: TensorInfo) -> list[TensorInfo]:
        require_condition(condition)
        counts = len(self.then_branch.outputs), len(self.else_branch.outputs)
        require(0 < counts[0] == counts[1], f"the branches give {counts[0]} and {counts[1]} outputs")
        if (holds := known_truth(condition)) is not None:
            taken = "then_branch" if holds else "else_branch"
            return body_outputs(taken, getattr(self, taken), inputs)
        first = body_outputs("then_branch", self.then_branch, inputs)
        second = body_outputs("else_branch", self.else_branch, inputs)
        problem = "one branch gives {} where the other gives {}; they must agree in type and rank"
        return [common_type(a, b, problem) for a, b in zip(first, second, strict=True)]


def common_type(first: TensorInfo, second: TensorInfo, problem: str) -> TensorInfo:
    """The type that covers both, with `UNKNOWN` for each size that differs.

    If more than sizes differ, the error is `problem` with the two types in its braces.
    """
    if (first.data_type, first.quantization, first.rank) != (second.data_type, second.quantization, second.rank):
        raise InvalidArgumentError(problem.format(first, second))
    return first.with_shape(a if a == b else UNKNOWN for a, b in zip(first.shape, second.shape, strict=True))


@builder
def if_else(
    condition: Operand,
    then_branch: Body,
    else_branch: Body,
    inputs: Sequence[OutputSlot] = (),
    *,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Run one of two branches, as a tensor decides, and return its outputs as a tuple.

    Args:
        condition: One boolean.
        then_branch, else_branch: Each is an `INetwork`, or a function that takes a slot for each of `inputs` and
            returns a slot or several. Their outputs must agree in number, type and rank.
        inputs: The slots that the branches read. A branch can use no other tensor of the network around it.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((2,)))
        >>> (y,) = L.if_else(L.reduce_sum(x) > 0, L.relu, L.negative, [x])
        >>> _ = network.add_output("y", y)
        >>> nw.compile(network, ["CpuRef"]).run({"x": np.float32([1, -3])})["y"].tolist()
        [-1.0, 3.0]
    """
    infos = [slot.info for slot in slot_list("inputs", inputs)]
    descriptor = IfDescriptor(then_branch=as_body(then_branch, infos), else_branch=as_body(else_branch, infos))
    return apply_many(descriptor, condition, *inputs, name=name)
