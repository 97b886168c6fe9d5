"""Finds the line of user code, or the node of a file, that makes a layer, for error messages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_stated: ContextVar[str | None] = ContextVar("origin", default=None)


@contextmanager
def originating_from(origin: str) -> Iterator[None]:
    """Attribute the layers made inside to `origin`. Readers name the node of their file."""
    token = _stated.set(origin)
    try:
        yield
    finally:
        _stated.reset(token)


def current_origin() -> str:
    """The stated origin, or else the nearest line of code outside Netwright."""
    if stated := _stated.get():
        return stated
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("netwright", "contextlib"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "unknown origin"
