"""Lays out the text of tables."""

from collections.abc import Sequence


def aligned(cells: Sequence[Sequence[str]], numbers: int) -> str:
    """Line up a table's columns: the first `numbers` to the right, and the others to the left."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justify = [str.rjust] * numbers + [str.ljust] * (len(widths) - numbers)
    widths[-1] = 0
    return "\n".join(
        "  ".join(pad(cell, width) for pad, cell, width in zip(justify, line, widths, strict=True)) for line in cells
    )


def printable(text: str) -> str:
    """Quote a name if it has characters that would disturb a terminal."""
    return str(text) if text.isprintable() else repr(str(text))
