"""Work-items that share the long sum behind one result, when there are too few results to fill a GPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from netwright.backends.opencl.language import Kernel, vector_type

_ENOUGH_ITEMS = 16384
_LEAST_SHARE = 4
_LARGEST_TEAM = 64


def team_size(kernel: Kernel, results: int, terms: int, width: int) -> int:
    """A power of two, which is 1 if sharing gains nothing."""
    most = min(_LARGEST_TEAM, _group_size(kernel, width), terms // _LEAST_SHARE, _ENOUGH_ITEMS // results)
    return 1 << max(most, 1).bit_length() - 1


class Team:
    """Sets the kernel's range: `size` work-items for each index below `counts`, the last of which goes in steps.

    Neighbours in a group are members of one team if `is_adjacent`, and otherwise have neighbouring indices.
    """

    def __init__(self, kernel: Kernel, counts: Sequence[int], last_step: int, size: int, *, is_adjacent: bool) -> None:
        self._kernel, self._width, self.size, self.member = kernel, last_step, size, "0"
        if size == 1:
            self.indices = kernel.grid(*counts, last_step=last_step)
            return
        counts = (*counts[:-1], -(-counts[-1] // last_step))
        total = math.prod(counts)
        teams = min(total, _group_size(kernel, last_step) // size)
        kernel.groups((-(-total // teams),), (teams * size,))
        self._item, self._pitch = kernel.let("int", "get_local_id(0)", "item"), 1 if is_adjacent else teams
        team, self.member = kernel.unravel(self._item, (teams, size) if is_adjacent else (size, teams))[
            :: 1 if is_adjacent else -1
        ]
        flat = kernel.let("int", f"get_group_id(0) * {teams} + {team}")
        # A spare team must reach the barriers, so it repeats the last result.
        *outer, last = kernel.unravel(kernel.let("int", f"min({flat}, {total - 1})"), counts)
        self.indices, self._is_needed = [*outer, kernel.let("int", f"{last} * {last_step}")], f"{flat} < {total}"

    @contextmanager
    def combined(self, share: str, combine: Callable[[str, str], str] = "{} + {}".format) -> Iterator[str]:
        """A block that one member runs, with every member's share combined. Enter it outside any other block."""
        if self.size == 1:
            yield share
            return
        kernel, shares = self._kernel, self._kernel.fresh("shares")
        mine, barrier = f"{shares}[{self._item}]", "barrier(CLK_LOCAL_MEM_FENCE);"
        kernel.line(f"__local {vector_type(self._width)} {shares}[{kernel.group[0]}];", f"{mine} = {share};")
        for level in reversed(range(self.size.bit_length() - 1)):
            other = f"{shares}[{self._item} + {self._pitch << level}]"
            kernel.line(barrier, f"if ({self.member} < {1 << level}) {mine} = {combine(mine, other)};")
        with kernel.block(f"if ({self.member} == 0 && {self._is_needed})"):
            yield mine


def _group_size(kernel: Kernel, width: int) -> int:
    return min(kernel.tuning.group_size, kernel.tuning.local_bytes // (4 * width))
