"""Prints so that users' names stay text: never markup, and never a terminal's escape."""

import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from netwright.strategies.tables import LONG_NAME, padded, screen_width, shortened

_CONTINUED = "  "


def terminal_width() -> int | None:
    """Return the columns of standard output, or None if it is not a terminal."""
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else None


def say(text: str) -> None:
    """Print to standard output."""
    print(*map(escaped, text.split("\n")), sep="\n", flush=True)


def complain(kind: str, message: object) -> None:
    """Print an error or a warning to standard error."""
    print(*map(escaped, f"{kind}: {message}".split("\n")), sep="\n", file=sys.stderr, flush=True)


def section(title: str, rows: Iterable[Sequence[object]], *, figures: int | None = None) -> None:
    """Print a title over aligned columns, of which the first has names. Without rows, nothing is printed.

    Long names move behind the other columns. In a pipe a row is one line, for `grep`, and on a terminal a cell that
    would cross the edge starts another.

    Args:
        title: The line above.
        rows: The cells.
        figures: For a long list: how many columns the names move behind, to be shortened there on a terminal.
    """
    table = [[escaped(str(cell)) for cell in row] for row in rows]
    if not table:
        return
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    if widths[0] > LONG_NAME:
        at = len(widths) - 1 if figures is None else figures
        names = {row[0]: row[0] for row in table}
        if figures is not None and (screen := screen_width()):
            names = shortened(names, screen - sum(width + 2 for width in widths[1 : at + 1] if width) - 2)
        table = [[*row[1 : at + 1], names[row[0]], *row[at + 1 :]] for row in table]
        widths = [*widths[1 : at + 1], *[1] * (len(widths) - at)]
    breaks = [_breaks(row, widths) for row in table]
    if figures is None:  # a short table reads better if all its rows break alike
        breaks = [max(breaks, key=len)] * len(table)
    say("\n".join([title, *(_text(row, widths, at) for row, at in zip(table, breaks, strict=True))]))


def _breaks(row: Sequence[str], widths: Sequence[int]) -> list[int]:
    """Find the columns at which a row has to start a new line."""
    breaks, used, screen = [], 0, screen_width()
    for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
        if screen and cell and column and used + 2 + cell_len(cell) > screen:
            breaks.append(column)
            used = len(_CONTINUED)
        used += 2 + max(width, cell_len(cell)) if width else 0
    return breaks


def _text(row: Sequence[str], widths: Sequence[int], breaks: Sequence[int]) -> str:
    text = ""
    for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
        if cell and column in breaks:
            text = f"{text.rstrip()}\n{_CONTINUED}"
        text += f"  {padded(cell, width)}" if width else ""
    return text.rstrip()


def escaped(text: str) -> str:
    """Spell out control characters as Python does."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
