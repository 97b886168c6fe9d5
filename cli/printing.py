"""Prints so that users' names stay text: never markup, never a terminal's escape, never cut."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def say(text: str) -> None:
    """Print to standard output."""
    print(*map(_printable, text.split("\n")), sep="\n", flush=True)


def complain(kind: str, message: object) -> None:
    """Print an error or a warning to standard error."""
    print(*map(_printable, f"{kind}: {message}".split("\n")), sep="\n", file=sys.stderr, flush=True)


def section(title: str, rows: Iterable[Sequence[object]]) -> None:
    """Print a title over aligned columns, or nothing if there are no rows. A row is one line, for `grep`."""
    table = [[_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    if table:
        say(title)
    for row in table:
        cells = (f"  {cell}{' ' * (width - cell_len(cell))}" for cell, width in zip(row, widths, strict=True))
        say("".join(cells).rstrip())


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
