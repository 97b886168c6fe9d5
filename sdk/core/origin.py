"""Finds the line of user code, or the node of a file, that a layer, an error or a warning comes from."""

import sys
import warnings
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
    frame, _ = _callers_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "unknown origin"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the nearest line of code outside Netwright."""
    warnings.warn(message, category, stacklevel=_callers_frame()[1])


def is_ours(frame: FrameType) -> bool:
    """Whether a frame runs Netwright's code, or a library's on the way between the user's code and that."""
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("netwright", "contextlib", "numpy")


def _callers_frame() -> tuple[FrameType | None, int]:
    """The nearest frame outside Netwright, and its `stacklevel` for the function that asks."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and is_ours(frame):
        frame, level = frame.f_back, level + 1
    return frame, level
