"""Lets a plug-in's function warn its callers that it has a replacement."""

import functools
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class NetwrightDeprecationWarning(DeprecationWarning):
    """A call still works, but has a better replacement."""


def deprecated(*, replacement: str, since: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function, a method or a class's `__init__` warn its caller.

    Args:
        replacement: What to use instead.
        since: The version of Netwright since which that is so.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name = function.__qualname__.removesuffix(".__init__")
        message = f"{name} is deprecated since Netwright {since}; use {replacement} instead"

        @functools.wraps(function)
        def warn_and_call(*args: P.args, **kwargs: P.kwargs) -> R:
            warnings.warn(message, NetwrightDeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        warn_and_call.__doc__ = f"{message}.\n\n{function.__doc__ or ''}".strip()
        return warn_and_call

    return decorate
