"""Keeps what builds the layers for each of NumPy's functions, by its name under `np`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from netwright.core import InvalidArgumentError, NetwrightError
from netwright.layers.builders import builder, check_call

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def implements(*names: str) -> Callable[[F], F]:
    """Enter a function in the table. It stays as it is, for the others to call."""

    def register(function: F) -> F:
        FUNCTIONS.update({name: as_builder(f"np.{name}", function) for name in names})
        return function

    return register


def as_builder(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function add all its layers or none, and name `label` and the user's line in its errors."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            if isinstance(error, NetwrightError):
                raise
            check_call(function, args, kwargs)
            raise InvalidArgumentError(str(error)) from None  # NumPy's own words for a bad axis, type or number

    call.__name__ = label
    return builder(call)
