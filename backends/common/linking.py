"""Joins a backend's consecutive workloads into one call."""

import itertools
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar, cast

from netwright.core import IWorkload


class Joinable(Protocol):
    """A workload that can run as part of a larger one. Its `check` then runs after that, to raise a noted error."""

    @property
    def check(self) -> IWorkload | None: ...

    def execute(self) -> None: ...


W = TypeVar("W", bound=Joinable)


def linked(workloads: Sequence[IWorkload], kind: type[W], join: Callable[[list[W]], IWorkload]) -> list[IWorkload]:
    """Replace each run of workloads of `kind` by `join` of them, followed by their checks.

    A subclass that overrides `execute` stays apart, since joining would skip its code.
    """
    result: list[IWorkload] = []
    usual: object = kind.execute
    for joins, group in itertools.groupby(workloads, lambda each: type(each).execute is usual):
        if joins:
            members = cast("list[W]", list(group))
            result += [join(members), *(each.check for each in members if each.check)]
        else:
            result += group
    return result
