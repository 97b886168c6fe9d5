"""Counts the cores that this process can keep busy."""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores that the process may run on, or fewer if a container's CPU quota pays for fewer.

    `root` is the folder that holds `proc` and `sys`.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *filter(None, map(_quota_in_cores, _cpu_groups(root)))])


@functools.cache
def _cpu_groups(root: Path) -> tuple[Path, ...]:
    """Find the process's groups once, since that is slow. Their quotas are read afresh, as those do change."""
    return tuple(_find_cpu_groups(root))


def _find_cpu_groups(root: Path) -> Iterator[Path]:
    """Yield the folders of this process's Linux control groups and of their ancestors, whose quotas apply too."""
    try:
        groups, mounts = (os.fsdecode((root / "proc/self" / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    # A line is ID:CONTROLLERS:PATH. Version 1 has a tree for each set of controllers; version 2's names none.
    paths = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(path)
        for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)$", groups, re.MULTILINE)
        if not controllers or "cpu" in controllers.split(",")
    }
    # A mount shows its tree from `top` down, which in a container is often the container's own group.
    for top, folder, kind, options in re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (\S+) \S* (\S+)$", mounts, re.M):
        path, top = paths.get(kind), _unescaped(top)
        if path and path.is_relative_to(top) and (kind == "cgroup2" or "cpu" in options.split(",")):
            group = path.relative_to(top)
            if ".." not in group.parts:
                yield from (root / _unescaped(folder).lstrip("/") / each for each in (group, *group.parents))


def _unescaped(field: str) -> str:
    """Decode a field of the list of mounts, which has octal escapes for spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)


def _quota_in_cores(group: Path) -> int | None:
    """Read how many cores a group's quota pays for, or None.

    It may compute for `quota` microseconds in each `period`, and part of a core counts as one.
    """
    try:
        if (group / "cpu.max").exists():
            quota, period = map(int, (group / "cpu.max").read_bytes().split())
        else:
            quota, period = (int((group / f"cpu.cfs_{name}_us").read_bytes()) for name in ("quota", "period"))
    except (OSError, ValueError):  # the group has no such file, or its quota is "max"
        return None
    return math.ceil(quota / period) if quota > 0 and period > 0 else None
