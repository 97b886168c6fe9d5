"""Lays out the text of tables, with the names last so that long ones push no figure off the screen."""

import bisect
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich.cells import cell_len

LONG_NAME = 40
"""No column is padded to a name that is wider."""
_LEAST_ROOM = 26
_INDENT = "    "
_GAP = "..."
_PART = re.compile(r"([^/;, ]*)([/;, ]*)")
_WIDTH: ContextVar[int | None] = ContextVar("width", default=None)


@contextmanager
def fitting(width: int | None) -> Iterator[None]:
    """Make the tables inside fit a screen of so many columns. With None, as by default, names stay whole."""
    token = _WIDTH.set(width)
    try:
        yield
    finally:
        _WIDTH.reset(token)


def screen_width() -> int | None:
    """Return the width that `fitting` has set."""
    return _WIDTH.get()


def aligned(cells: Sequence[Sequence[str]], numbers: int, names: int = 1) -> str:
    """Line up a table's columns: the first `numbers` to the right, and the others to the left.

    The last `names` columns hold names. If the screen is too narrow, only the first of them is shown: shortened,
    and below the figures if there is little room beside them.
    """
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    first = len(widths) - names
    widths[first:] = (min(width, LONG_NAME) for width in widths[first:])

    def joined(row: Sequence[str]) -> str:
        shown = ((index, cell) for index, cell in enumerate(row) if widths[index])
        return "  ".join(padded(cell, widths[index], right=index < numbers) for index, cell in shown)

    lines, screen = [joined(row).rstrip() for row in cells], screen_width()
    if screen is None or max(map(cell_len, lines)) <= screen:
        return "\n".join(lines)
    room = screen - cell_len(joined(cells[0][:first])) - 2
    is_beside = room >= min(widths[first], _LEAST_ROOM)
    short = shortened((row[first] for row in cells), room if is_beside else screen - len(_INDENT))
    if is_beside:
        return "\n".join(f"{joined(row[:first])}  {short[row[first]]}" for row in cells)
    return "\n".join(f"{joined(row[:first]).rstrip()}\n{_INDENT}{short[row[first]]}" for row in cells)


def padded(text: str, width: int, *, right: bool = False) -> str:
    """Fill a text up to so many columns of a terminal, in which some characters take two."""
    spaces = " " * (width - cell_len(text))
    return spaces + text if right else text + spaces


def printable(text: str) -> str:
    """Quote a name if it has characters that would disturb a terminal."""
    return str(text) if text.isprintable() else repr(str(text))


def shortened(names: Iterable[str], width: int) -> dict[str, str]:
    """Give each name a text of at most `width` columns that no other has.

    A long name loses the parts that most of the names share. If that leaves two alike, the later keeps its last
    part, or else gets `~2`.
    """
    width = max(width, 12)
    parts = {name: _PART.findall(name)[:-1] for name in names}
    shared = Counter(word for each in parts.values() for word in {word for word, _ in each})
    short = {name: name for name in parts if cell_len(name) <= width}
    taken, clashes = set(short), Counter[str]()
    for name in (name for name in parts if name not in short):
        text = wanted = _without_shared(parts[name], shared, width)
        if text in taken and (room := width - cell_len(last := parts[name][-1][0])) >= width // 2:
            text = _without_shared(parts[name], shared, room).removesuffix(last) + last
        while text in taken:
            clashes[wanted] += 1
            mark = f"~{clashes[wanted] + 1}"
            text = _cut(wanted, width - len(mark)) + mark
        short[name] = text
        taken.add(text)
    return short


def _without_shared(parts: Sequence[tuple[str, str]], shared: Counter[str], width: int) -> str:
    """Drop as few of a name's parts as will do: first repeated ones, and then the most common."""
    firsts = {word: index for index, (word, _) in reversed(list(enumerate(parts)))}
    order = sorted(range(len(parts)), key=lambda at: (firsts[parts[at][0]] == at, -shared[parts[at][0]], -at))

    def without(count: int) -> str:
        dropped = set(order[:count])
        kept = (
            (word + separator * (index + 1 not in dropped)) if index not in dropped else _GAP
            for index, (word, separator) in enumerate(parts)
            if not {index - 1, index} <= dropped
        )
        return "".join(kept)

    count = bisect.bisect_left(range(len(parts) - 1), True, key=lambda count: cell_len(without(count)) <= width)
    return _cut(without(count), width)


def _cut(text: str, width: int) -> str:
    """Take characters out of the middle of a text until it fits."""
    kept = width - len(_GAP)
    while cell_len(text) > width:
        text, kept = text[: kept // 2] + _GAP + text[len(text) - (kept - kept // 2) :], kept - 1
    return text
