"""Reads a descriptor's annotations, to convert the values of its fields and to find what they hold."""

import functools
import numbers
import operator
import types
import typing
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, TypeVar

import attrs
import numpy as np

from netwright.core.errors import InvalidArgumentError, NetwrightError
from netwright.core.types.dims import SymbolicDim, as_dim

T = TypeVar("T")
V = TypeVar("V")
_Convert = Callable[[Any], Any]


def with_converters(cls: type, fields: "list[attrs.Attribute[Any]]") -> "list[attrs.Attribute[Any]]":
    """An attrs field transformer: lists become tuples, strings become enums, other types are refused."""
    hints = typing.get_type_hints(cls)
    return [
        field.evolve(type=hints[field.name], converter=field.converter or _checked(field.name, hints[field.name]))
        for field in fields
    ]


def may_hold(owner: object, kind: type) -> bool:
    """Whether the types of the fields of `owner` allow for a `kind` inside. Most do not, and this is quick."""
    return bool(_fields_holding(type(owner), kind))  # type: ignore[arg-type]


def held(owner: object, kind: type[V]) -> Iterator[tuple[str, V]]:
    """Yield each `kind` inside the fields of `owner`, with its path."""
    for name in _fields_holding(type(owner), kind):  # type: ignore[arg-type]
        yield from _held_in(getattr(owner, name), kind, name)


def replace_held(owner: T, kind: type[V], change: Callable[[V], Any]) -> T:
    """`owner` with `change` applied to each `kind` inside its fields; `owner` itself if nothing changes."""
    names = _fields_holding(type(owner), kind)  # type: ignore[arg-type]
    if not names:
        return owner
    changes = {name: _replace_in(getattr(owner, name), kind, change) for name in names}
    if all(value is getattr(owner, name) for name, value in changes.items()):
        return owner
    return attrs.evolve(owner, **changes)  # type: ignore[misc]


def _held_in(value: object, kind: type[V], path: str) -> Iterator[tuple[str, V]]:
    if isinstance(value, kind):
        yield path, value
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _held_in(item, kind, f"{path}[{index}]")
    else:
        yield from ((f"{path}.{inner}", item) for inner, item in held(value, kind))


def _replace_in(value: object, kind: type[V], change: Callable[[V], Any]) -> object:
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, tuple):
        return tuple(_replace_in(item, kind, change) for item in value)
    return replace_held(value, kind, change)


@functools.cache
def _fields_holding(cls: type, kind: type) -> tuple[str, ...]:
    def mentions(hint: Any) -> bool:
        if arguments := typing.get_args(hint):
            return any(map(mentions, arguments))
        return hint is kind or (isinstance(hint, type) and bool(_fields_holding(hint, kind)))

    if not attrs.has(cls):
        return ()
    return tuple(field.name for field in attrs.fields(attrs.resolve_types(cls)) if mentions(field.type))


def _checked(name: str, hint: Any) -> _Convert:
    convert = _converter(name, hint)

    def checked(value: Any) -> Any:
        try:
            return convert(value)
        except NetwrightError as error:
            raise InvalidArgumentError(f"{name}: {error}") from None
        except (TypeError, ValueError):
            raise InvalidArgumentError(f"{name} must be {_spelled(hint)}, not {value!r:.80}") from None

    return checked


def _spelled(hint: Any) -> str:
    arguments = [_spelled(argument) for argument in typing.get_args(hint)]
    if typing.get_origin(hint) is tuple:
        return f"({', '.join(arguments)})"
    return " or ".join(arguments) or {...: "...", types.NoneType: "None"}.get(hint) or hint.__name__


def _converter(name: str, hint: Any) -> _Convert:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        options = [as_dim if a is SymbolicDim else _converter(name, a) for a in arguments]
        return functools.partial(_first_that_fits, options, types.NoneType in arguments)
    if origin is tuple:
        items = [_converter(name, argument) for argument in arguments if argument is not ...]
        return functools.partial(_as_tuple, items, ... in arguments)
    if origin or not isinstance(hint, type) or hint.__hash__ is None or hint in (tuple, Any):
        raise InvalidArgumentError(
            f"the field {name!r} cannot be a {hint}: descriptors are frozen and saved. Use numbers, strings, "
            "enums and tuple[...] of them, and pass arrays as inputs"
        )
    if issubclass(hint, Enum):
        return hint
    return _SCALARS.get(hint) or functools.partial(_instance, hint)


def _first_that_fits(options: list[_Convert], optional: bool, value: Any) -> Any:
    if value is None and optional:
        return None
    refusal: Exception = TypeError()
    for convert in options:
        try:
            return convert(value)
        except InvalidArgumentError as error:
            refusal = error if isinstance(value, str) else refusal
        except (TypeError, ValueError):
            pass
    raise refusal


def _as_tuple(items: list[_Convert], any_length: bool, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | bytes):
        raise TypeError
    if any_length:
        return tuple(map(items[0], value))
    return tuple(convert(item) for convert, item in zip(items, value, strict=True))


def _instance(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value


_SCALARS: dict[type, _Convert] = {
    int: operator.index,
    float: lambda value: float(_instance(numbers.Real, value[()] if isinstance(value, np.ndarray) else value)),
    bool: lambda value: bool(_instance(bool | np.bool_, value)),
}
