"""Turns functions into builders, ours and users' alike, and converts their usual arguments."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, SupportsIndex, TypeVar

import numpy as np

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    ConstTensor,
    DimLike,
    Fault,
    INetwork,
    InvalidArgumentError,
    Layer,
    Operand,
    OutputSlot,
    Shape,
    ValidationError,
    require,
)
from netwright.core.graph.slots import Built
from netwright.core.origin import current_origin
from netwright.core.types.tensor import as_shape

__all__ = ["apply", "apply_many", "builder"]

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

Ints = SupportsIndex | Iterable[SupportsIndex]
"""One integer, or several."""


def builder(function: Callable[P, R]) -> Callable[P, R | Any]:  # as `Built` has it, and for its reason
    """Decorate a function that adds layers, so that it adds all or none, and its errors name the layer and the line.

    Args:
        function: A function with at least one output slot among its arguments. Its keyword argument `name`, if it has
            one, labels its errors.

    Example:
        >>> @L.builder
        ... def residual(x, *, name=None):
        ...     return L.add(x, L.relu(x), name=name)
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((2, 3)))
        >>> residual(x, name="block").layer.name
        'block'
    """

    @functools.wraps(function)
    def build(*args: P.args, **kwargs: P.kwargs) -> R:
        name = kwargs.get("name")
        try:
            require(name is None or isinstance(name, str), f"`name` must be a string, not {name!r:.80}")
            with network_of([*args, *kwargs.values()]).transaction():
                try:
                    return function(*args, **kwargs)
                except TypeError:
                    check_call(function, args, kwargs)
                    raise
        except InvalidArgumentError as error:
            label = name if isinstance(name, str) and name else build.__name__
            raise ValidationError([Fault(label, build.__name__, current_origin(), str(error))]) from None

    return build


def check_call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Refuse arguments that do not fit the function's signature, and list its parameters."""
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidArgumentError(f"{error}; its parameters are {', '.join(signature.parameters)}") from None


def apply(descriptor: BaseDescriptor, *inputs: Operand | None, name: str | None = None) -> OutputSlot:
    """Add a layer with one output to the network of its inputs, and return that output.

    Args:
        descriptor: The layer's type and parameters.
        inputs: One for each input slot, in order. None leaves an optional one unconnected.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((2, 3)))
        >>> L.apply(L.SoftmaxDescriptor(axis=0), x).layer.type_name
        'Softmax'
    """
    return _added(descriptor, inputs, name).output


def apply_many(descriptor: BaseDescriptor, *inputs: Operand | None, name: str | None = None) -> tuple[OutputSlot, ...]:
    """Add a layer with any number of outputs to the network of its inputs, and return them as a tuple.

    Args:
        descriptor: The layer's type and parameters.
        inputs: One for each input slot, in order. None leaves an optional one unconnected.
    """
    return tuple(_added(descriptor, inputs, name).outputs)


def _added(descriptor: BaseDescriptor, inputs: Sequence[Operand | None], name: str | None) -> Layer:
    """Add the layer. Unlike `add_layer`, it leaves no required input to be connected later."""
    network = network_of(inputs)
    with network.transaction():
        layer = network.add_layer(descriptor, inputs, name)
        for slot in layer.inputs:
            require(
                slot.is_optional or slot.source is not None,
                f"{slot.name!r} is None; give it an output slot or an array",
            )
    return layer


def builder_for(kind: T, name: str, build: Callable[Concatenate[T, P], OutputSlot], summary: str) -> Callable[P, Built]:
    """Make the builder `name`, which calls `build` with `kind` as its first argument.

    That parameter must be called `kind`. `summary` replaces the first line of the docstring of `build`.
    """

    def bound(*args: P.args, **kwargs: P.kwargs) -> OutputSlot:
        return build(kind, *args, **kwargs)

    return derived_builder(bound, name, summary, build, without="kind")


def derived_builder(
    function: Callable[P, R], name: str, summary: str, source: Callable[..., Any], without: str
) -> Callable[P, R]:
    """Make `function` the builder `name`, which calls `source` with a fixed value for the parameter `without`.

    It shows the signature and the docstring of `source` less that parameter, with `summary` as the first line.
    """
    vars(function)["__signature__"], details = _described(source, without)
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = source.__module__, summary + details
    return builder(function)


@functools.cache
def _described(function: Callable[..., Any], without: str) -> tuple[inspect.Signature, str]:
    """The function's signature, and its docstring after the first line, both without one parameter."""
    signature = inspect.signature(function)
    kept = [each for each in signature.parameters.values() if each.name != without]
    lines = (function.__doc__ or "").split("\n")[1:]
    details = "".join(f"\n{line}" for line in lines if not line.lstrip().startswith(f"{without}: "))
    return signature.replace(parameters=kept), details


def as_ints(name: str, value: Ints, count: int | None = None) -> tuple[int, ...]:
    """Convert the argument `name` to a tuple of integers. A single one is repeated `count` times."""
    items: Any = value
    try:
        if np.ndim(items) == 0:
            return (operator.index(items),) * (1 if count is None else count)
        return tuple(map(operator.index, items))
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{name} must be an integer or a sequence of them, not {value!r:.80}") from None


def as_sizes(name: str, sizes: Iterable[DimLike]) -> Shape:
    """Convert the argument `name` to integers and dimension names, for a field that cannot wait until a run."""
    require(np.iterable(sizes), f"{name} must be a sequence of sizes, not {sizes!r:.80}")
    shape = as_shape(sizes)
    require(
        UNKNOWN not in shape, f"{name} holds a size that is unknown until the network runs; give a number or a name"
    )
    return shape


def index_operand(value: Operand | None) -> Operand | None:
    """Make Python integers int64, so that they do not take the type of the data beside them. None stays None."""
    if isinstance(value, OutputSlot | ConstTensor | np.ndarray | None):
        return value
    try:
        return np.asarray(value, None if np.size(value) else np.int64)
    except ValueError:
        raise InvalidArgumentError(f"{value!r:.80} is not an array of integers") from None


def network_of(values: Sequence[object]) -> INetwork:
    """The network of the first slot among some arguments, or in a list among them."""
    for value in values:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, OutputSlot):
                return item.network
    raise InvalidArgumentError(
        "at least one input must be an output slot, such as `network.add_input(...)`, "
        "`network.add_constant(array)` or `layer.outputs[0]`"
    )
