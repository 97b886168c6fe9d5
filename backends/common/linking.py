"""Joining a backend's consecutive workloads into one call."""

import itertools
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar, cast

from netwright.core import IWorkload


class Joinable(Protocol):
    check: IWorkload | None

    def execute(self) -> None: ...


W = TypeVar("W", bound=Joinable)


def linked(workloads: Sequence[IWorkload], kind: type[W], join: Callable[[list[W]], IWorkload]) -> list[IWorkload]:
    """Each run of `kind` as one workload, and then their checks. One that overrides `execute` stays apart."""
    result: list[IWorkload] = []
    usual: object = kind.execute
    for joins, group in itertools.groupby(workloads, lambda each: type(each).execute is usual):
        if joins:
            members = cast("list[W]", list(group))
            result += [join(members), *(each.check for each in members if each.check)]
        else:
            result += group
    return result
