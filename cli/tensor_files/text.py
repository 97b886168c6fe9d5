"""Turns the numbers in a text file into an input, which they fill in row-major order."""

import math
from decimal import Decimal
from pathlib import Path

import numpy as np

from netwright.cli.tensor_files.text_fields import NumberFile
from netwright.cli.tensor_files.values import quantized, whole_range
from netwright.core import Array, FileError, Shape, TensorInfo, dims


def read_text(path: Path, name: str, info: TensorInfo, quantize: bool) -> Array:
    """Read a text file for the input `name` of type `info`.

    A quantized input takes its stored integers, or with `quantize` real numbers.
    """
    file, subject = NumberFile(path), f"the input {name!r} is {info}"
    quantizes = quantize and info.quantization is not None
    is_real = quantizes or info.data_type.is_float
    free = [dim for dim in info.shape if not isinstance(dim, int)]
    if len(free) > 1:
        raise FileError(
            f"{path}: {subject}, and a count of numbers cannot tell the sizes {dims.format_shape(free)}; "
            "give all but one with --dim NAME=SIZE, or all with --shape"
        )
    fixed = _fixed_size(info.shape)

    def fills(count: int) -> bool:
        return count > 0 and count % fixed == 0 if free and fixed else count == fixed

    if (count := file.count_with_inner_commas(is_real)) and fills(count):
        raise file.doubtful_comma()
    _check_columns(file, info, subject)
    if not fills(count := len(file.fields)):
        needed = f"a multiple of {fixed:,}" if free and fixed > 1 else "some" if free and fixed else f"{fixed:,}"
        raise FileError(f"{path}: holds {count:,} numbers, but {subject}, which takes {needed}")
    shape = [dim if isinstance(dim, int) else count // max(fixed, 1) for dim in info.shape]
    if not is_real:
        return _whole_numbers(file, info, subject).reshape(shape)
    real = np.array([float(text) for _, text in file.fields]).reshape(shape)
    if quantizes:
        return quantized(real, info, path)
    with np.errstate(over="ignore"):
        array = real.astype(info.data_type.numpy)
    for line, text in (file.fields[index] for index in np.flatnonzero(np.isinf(array))):
        if "inf" not in text.lower():
            raise file.fault(line, f"{text!r:.40} is too large, as {subject}")
    return array


def _check_columns(file: NumberFile, info: TensorInfo, subject: str) -> None:
    """Refuse a table whose rows are not the input's, since filling the input in order would mix them.

    A plain list, on one line or with a number on each, fills any shape. So may any lines fill an input of one row.
    """
    rows, shape = file.rows, info.shape
    is_list = len(rows) == 1 or all(row.width == 1 for row in rows)
    if not rows or not shape or ((is_list or all(dim == 1 for dim in shape[:-1])) and not file.names_columns):
        return
    first = rows[0]
    for row in rows:
        if row.width != first.width:
            raise file.fault(
                row.line,
                f"has {row.width:,} column(s), but line {first.line} has {first.width:,}; "
                "give every row the same number, or put all the numbers on one line",
            )
    is_one_item = first.width == 1 and len(rows) == _fixed_size(shape)  # its heading is then only a title
    if is_one_item or _is_table_of(shape, len(rows), first.width):
        return
    widths = dict.fromkeys(dims.product(shape[axis:]) for axis in reversed(range(min(1, len(shape) - 1), len(shape))))
    remedy = "transpose the table" if _is_table_of(shape, first.width, len(rows)) else "add or remove columns"
    raise file.fault(
        first.line,
        f"the table has {len(rows):,} row(s) of {first.width:,} column(s), but {subject}, which takes rows of "
        f"{' or '.join(map(str, widths))}; {remedy}, or if only the order matters, list the numbers on one line "
        "with no heading",
    )


def _is_table_of(shape: Shape, rows: int, columns: int) -> bool:
    """Whether the last axes of `shape` can lie along the rows, and the others down the table."""
    for axis in range(len(shape) + 1):
        down, along = shape[:axis], shape[axis:]
        if all(isinstance(dim, int) for dim in along):
            if columns == _fixed_size(along) and (along or all(dim == 1 for dim in shape[:-1])):
                return True
        elif rows == _fixed_size(down) and (down or len(shape) == 1):
            return True
    return False


def _fixed_size(shape: Shape) -> int:
    return math.prod(dim for dim in shape if isinstance(dim, int))


def _whole_numbers(file: NumberFile, info: TensorInfo, subject: str) -> Array:
    low, high = whole_range(info.data_type)
    remedy = "; add --quantize if these are real numbers" if info.quantization else ""
    numbers = []
    for line, text in file.fields:
        # A float would round large integers.
        if not (low - 1 <= float(text) <= high + 1 and low <= (exact := Decimal(text)) <= high and exact == int(exact)):
            raise file.fault(line, f"{text!r:.40} is not a whole number from {low} to {high}, and {subject}{remedy}")
        numbers.append(int(exact))
    return np.array(numbers, info.data_type.numpy)
