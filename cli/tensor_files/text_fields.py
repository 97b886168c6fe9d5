"""Finds the numbers in a text file, as people, programs and spreadsheets write them."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import attrs

from netwright.core import FileError
from netwright.core.files import reading

_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,9})?|inf|infinity|nan)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([, ]\d{2,3})*[, ]\d{3}(\.\d+)?")
_INNER_COMMA = re.compile(f"{_DECIMAL_COMMA.pattern}|{_THOUSANDS.pattern}", re.IGNORECASE)
_COMMENT = re.compile(r"(^|\s)#(\s.*|$)")  # without the space, it may be a spreadsheet's #DIV/0! or ####
_LIKE_DATA = re.compile(r"\W*\d.*|#[A-Z/0]+[!?]|#?n/?a|null|none|[-?#]+", re.IGNORECASE)
_BRACKETS = re.compile(r"([\[\]{}])")
_QUOTED = re.compile(r'"[^"]*"')
_TRUTH = {"true": "1", "false": "0"}

_Row = tuple[int, list[str]]


@attrs.define
class Row:
    """A line of numbers, or the numbers of an innermost pair of brackets."""

    line: int
    width: int = 0


class NumberFile:
    """A text file of numbers.

    `fields` has each number's line and text; whatever could be read in two ways is refused.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with reading(path):
                text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise FileError(f"{path}: is not UTF-8 text; save it as that, or use .npy, .npz or an image") from error
        self._is_list = text.lstrip().startswith("[")
        pieces = list(_pieces(text))
        self._lines = [(line, content) for line, content, _ in pieces]
        headings = self._take_headings()
        for line, content in self._lines:
            self._check_commas(line, content)
        rows = [(line, _cells(content)) for line, content in self._lines]
        self._check_gaps(rows, [(line, _cells(content)) for line, content in headings[-1:]])
        self.fields: list[tuple[int, str]] = []
        self._rows: dict[int, Row] = {}
        for (line, cells), (_, _, row) in zip(rows, pieces[len(headings) :], strict=True):
            numbers = self._numbers(line, cells)
            self.fields += [(line, number) for number in numbers]
            self._rows.setdefault(row, Row(line)).width += len(numbers)
        self._last_heading = headings[-1][1] if headings else ""
        for line, content in headings:
            warnings.warn(f"{path}: line {line} is skipped as a heading: {content!r:.60}", stacklevel=2)
        if len(rows) > 1 and _numbers_the_columns(rows[0][1], rows[1][1]):
            warnings.warn(
                f"{path}: line {rows[0][0]} is read as data; delete it if it numbers the columns", stacklevel=2
            )

    def fault(self, line: int, cause: str) -> FileError:
        """Make the error for a line of the file."""
        return FileError(f"{self._path}: line {line}: {cause}")

    @property
    def rows(self) -> list[Row]:
        """The rows of the table.

        There is one only, if commas carry a list on from line to line and its last line shows that it is no table.
        """
        rows = list(self._rows.values())
        continued = [content.rstrip().endswith(",") for _, content in self._lines]
        if len(rows) > 1 and all(continued[:-1]) and (not continued[-1] or rows[-1].width < rows[0].width):
            return [Row(rows[0].line, len(self.fields))]
        return rows

    @property
    def names_columns(self) -> bool:
        """Whether a heading has a name for each number of the first row."""
        names = [cell for cell in _cells(self._last_heading) if cell]
        return bool(names and self._rows) and self.rows[0].width in (len(names), len(self._last_heading.split()))

    def count_with_inner_commas(self, is_real: bool) -> int | None:
        """Count the numbers if each line is one, as `1,5` or `1,500` may be. Return None if that cannot be."""
        with_comma = _INNER_COMMA if is_real else _THOUSANDS
        values = [_bare(content) for _, content in self._lines]
        is_column = all((with_comma if "," in value else _NUMBER).fullmatch(value) for value in values)
        # Rows of three integers or more are a table, however much they look like millions.
        is_table = all(value.count(",") > 1 and "." not in value for value in values)
        has_commas = any("," in value for value in values)
        return len(values) if is_column and has_commas and not (is_table or self._is_list) else None

    def doubtful_comma(self) -> FileError:
        """Make the error for the first line whose comma may be part of a number."""
        line, value = next((line, _bare(content)) for line, content in self._lines if "," in _bare(content))
        return self._ambiguous(line, value)

    def _ambiguous(self, line: int, value: str) -> FileError:
        return self.fault(
            line,
            f"{value!r:.40} could be one number or several; write decimals with a point and no thousands separator, "
            "and separate numbers in one way, such as by spaces",
        )

    def _take_headings(self) -> list[tuple[int, str]]:
        """Remove and return the titles and the names of columns, which come first.

        A line that starts with a number is data.
        """
        for count, (line, content) in enumerate(self._lines):
            cells = _cells(content)
            if not any(cells) or any(
                _LIKE_DATA.fullmatch(cell) or _NUMBER.fullmatch(_plain(cell.partition(" ")[0])) for cell in cells
            ):
                break
            words = content.split()
            if len(words) > 2 and all(_NUMBER.fullmatch(_bare(word)) for word in words[1:]):
                break  # a label before its numbers
            below = _cells(self._lines[count + 1][1]) if count + 1 < len(self._lines) else []
            if not cells[0] and len(below) == len(cells) and below[0]:
                raise self.fault(line, "the first column has no name, as row numbers have; save the file without it")
        else:
            count = 0
        headings, self._lines = self._lines[:count], self._lines[count:]
        return headings

    def _check_commas(self, line: int, content: str) -> None:
        """Refuse a comma between digits where something else separates numbers, as it may be part of one."""
        if "," not in content:
            return
        quoted = [each.strip('" ') for each in _QUOTED.findall(content)]
        parts = re.split(r"[;|\s]+", _bare(content))
        for value in [*quoted, *(part.strip(",") for part in parts if len(parts) > 1)]:
            if "," in value and _INNER_COMMA.fullmatch(value):
                raise self._ambiguous(line, value)

    def _check_gaps(self, rows: list[_Row], names: list[_Row]) -> None:
        """Refuse an empty cell, which would shift later numbers, unless it is a margin or follows a last separator."""
        starts, ends = ({len(cells) for _, cells in names + rows if cells[side]} for side in (0, -1))
        for line, cells in rows:
            filled = [index for index, cell in enumerate(cells) if cell]
            first = 0 if len(cells) in starts or not filled else filled[0]
            last = len(cells) if len(cells) in ends or not filled else filled[-1]
            if "" in cells[first:last]:
                raise self.fault(line, f"column {cells.index('', first) + 1} is empty; write a number there, or nan")

    def _numbers(self, line: int, cells: list[str]) -> list[str]:
        numbers = []
        for cell in filter(None, cells):
            if " " in cell and sum(map(bool, cells)) > 1 and _THOUSANDS.fullmatch(cell):
                raise self._ambiguous(line, cell)
            for word in re.split("[ \t]+", cell):
                if not _NUMBER.fullmatch(number := _plain(word)):
                    raise self.fault(line, f"{word!r:.40} is not a number; write numbers as in -12, 0.5 or 1e-3")
                numbers.append(number)
        return numbers


def _pieces(text: str) -> Iterator[tuple[int, str, int]]:
    """Yield the text between line ends and brackets, with its line and its row.

    Inside brackets, a row may span lines.
    """
    depth = row = 0
    for line, whole in enumerate(text.replace("\N{MINUS SIGN}", "-").split("\n"), 1):
        row += not depth
        for part in _BRACKETS.split(_COMMENT.sub("", whole)):
            if _BRACKETS.fullmatch(part):
                depth, row = max(depth + (1 if part in "[{" else -1), 0), row + 1
            elif (content := part.strip(" ")).strip(' \t,;|"') or content == '""':  # a lone column's empty cell
                yield line, content, row


def _numbers_the_columns(first: list[str], second: list[str]) -> bool:
    """Whether the first row looks like the 0, 1, 2 and so on with which pandas heads nameless columns."""
    return first == list(map(str, range(len(second)))) and all("." in cell for cell in second)


def _bare(text: str) -> str:
    return text.strip(" \t,;|")


def _plain(word: str) -> str:
    word = word.strip("\"'")
    return _TRUTH.get(word.lower(), word)


def _cells(content: str) -> list[str]:
    """Split a line into cells. Tabs separate cells where nothing else does, and otherwise only align them."""
    cells = re.split("[,;|]", content) if re.search("[,;|]", content) else content.split("\t")
    return [cell.strip().strip('"').strip() for cell in cells]
