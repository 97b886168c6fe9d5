"""Tells a display what long work is doing. Without a display this costs nothing, and nothing is printed."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import attrs

T = TypeVar("T")


@attrs.define
class Count:
    """How many units of some work are done, out of a total that may be unknown."""

    unit: str
    total: int | None
    done: int = 0


@attrs.define
class Activity:
    """The work in progress, with its count if it has one. A display may read it from another thread."""

    label: str
    count: Count | None = None


Display = Callable[[Activity], AbstractContextManager[None]]
"""Shows an activity for as long as its context is open."""

_display: ContextVar[Display | None] = ContextVar("display", default=None)
_activity: ContextVar[Activity | None] = ContextVar("activity", default=None)


@contextmanager
def displaying(display: Display | None) -> Iterator[None]:
    """Show the activities inside the block on `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def doing(label: str) -> Iterator[None]:
    """Announce an activity. Only the outermost is shown, since compiling may be a part of verifying."""
    display = _display.get()
    if display is None or not label or _activity.get():
        yield
        return
    token = _activity.set(activity := Activity(label))
    try:
        with display(activity):
            yield
    finally:
        _activity.reset(token)


@contextmanager
def counting(unit: str, total: int | None = None) -> Iterator[Count]:
    """Give the current activity a count, for the block to advance. Only the outermost is shown."""
    count, activity = Count(unit, total), _activity.get()
    if activity is None or activity.count:
        yield count
        return
    activity.count = count
    try:
        yield count
    finally:
        activity.count = None


def counted(items: Iterable[T], unit: str) -> Iterable[T]:
    """Iterate over `items`, and count each once the loop has dealt with it."""
    return _counted(items, unit) if _activity.get() else items


def _counted(items: Iterable[T], unit: str) -> Iterator[T]:
    with counting(unit, len(items) if isinstance(items, Sized) else None) as count:
        for item in items:
            yield item
            count.done += 1
