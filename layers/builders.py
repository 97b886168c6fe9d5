"""What builder functions are made of, ours and users' alike."""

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
from netwright.core.origin import current_origin
from netwright.core.types.tensor import as_shape

__all__ = ["apply", "apply_many", "builder"]

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

Ints = SupportsIndex | Iterable[SupportsIndex]
"""One integer, or several."""


def builder(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function that adds layers all-or-nothing, with errors that name the layer and the line."""

    @functools.wraps(function)
    def build(*args: P.args, **kwargs: P.kwargs) -> R:
        name = kwargs.get("name")
        try:
            require(name is None or isinstance(name, str), f"`name` must be a string, not {name!r:.80}")
            with _network_of([*args, *kwargs.values()]).transaction():
                try:
                    return function(*args, **kwargs)
                except TypeError:
                    _check_call(function, args, kwargs)
                    raise
        except InvalidArgumentError as error:
            label = name if isinstance(name, str) and name else build.__name__
            raise ValidationError([Fault(label, build.__name__, current_origin(), str(error))]) from None

    return build


def _check_call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidArgumentError(f"{error}; its parameters are {', '.join(signature.parameters)}") from None


def apply(descriptor: BaseDescriptor, *inputs: Operand | None, name: str | None = None) -> OutputSlot:
    """Add a layer with one output to the network of its inputs."""
    return _added(descriptor, inputs, name).output


def apply_many(descriptor: BaseDescriptor, *inputs: Operand | None, name: str | None = None) -> tuple[OutputSlot, ...]:
    """Add a layer with any number of outputs to the network of its inputs."""
    return tuple(_added(descriptor, inputs, name).outputs)


def _added(descriptor: BaseDescriptor, inputs: Sequence[Operand | None], name: str | None) -> Layer:
    """Unlike `add_layer`, it leaves no required input to be connected later."""
    network = _network_of(inputs)
    with network.transaction():
        layer = network.add_layer(descriptor, inputs, name)
        for slot in layer.inputs:
            require(
                slot.is_optional or slot.source is not None,
                f"{slot.name!r} is None; give it an output slot or an array",
            )
    return layer


def named_builder(name: str, doc: str, function: Callable[P, R]) -> Callable[P, R]:
    """One of a family of builders that a factory makes."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return builder(function)


def copy_signature(source: Callable[..., Any], wrapper: Callable[..., Any], without: str) -> None:
    """Let `help` show the parameters that `wrapper` passes on."""
    signature = inspect.signature(source)
    kept = [each for each in signature.parameters.values() if each.name != without]
    vars(wrapper)["__signature__"] = signature.replace(parameters=kept)


def builder_for(
    kind: T, name: str, build: Callable[Concatenate[T, P], OutputSlot], doc: str | None = None
) -> Callable[P, OutputSlot]:
    """The builder `name`, which is `build` with `kind` as its first argument, and by default with its docstring."""

    def bound(*args: P.args, **kwargs: P.kwargs) -> OutputSlot:
        return build(kind, *args, **kwargs)

    copy_signature(build, bound, without="kind")
    return named_builder(name, doc or build.__doc__ or "", bound)


def as_ints(name: str, value: Ints, count: int | None = None) -> tuple[int, ...]:
    """A tuple of integers. A single one is repeated `count` times."""
    items: Any = value
    try:
        if np.ndim(items) == 0:
            return (operator.index(items),) * (1 if count is None else count)
        return tuple(map(operator.index, items))
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{name} must be an integer or a sequence of them, not {value!r:.80}") from None


def as_sizes(name: str, sizes: Iterable[DimLike]) -> Shape:
    """Integers and dimension names, for a parameter that cannot wait until the network runs."""
    require(np.iterable(sizes), f"{name} must be a sequence of sizes, not {sizes!r:.80}")
    shape = as_shape(sizes)
    require(
        UNKNOWN not in shape, f"{name} holds a size that is unknown until the network runs; give a number or a name"
    )
    return shape


def index_operand(value: Operand) -> Operand:
    """Python integers as int64, so that they do not take the type of the data beside them."""
    if isinstance(value, OutputSlot | ConstTensor | np.ndarray):
        return value
    try:
        return np.asarray(value, None if np.size(value) else np.int64)
    except ValueError:
        raise InvalidArgumentError(f"{value!r:.80} is not an array of integers") from None


def _network_of(values: Sequence[object]) -> INetwork:
    for value in values:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, OutputSlot):
                return item.network
    raise InvalidArgumentError(
        "at least one input must be an output slot, such as `network.add_input(...)`, "
        "`network.add_constant(array)` or `layer.outputs[0]`"
    )
