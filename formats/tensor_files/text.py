"""Numbers in text as an input, which they fill in row-major order."""

import math
from decimal import Decimal
from pathlib import Path

import numpy as np

from netwright.core import Array, FileError, TensorInfo, dims
from netwright.formats.tensor_files.text_fields import NumberFile
from netwright.formats.tensor_files.values import quantized, whole_range


def read_text(path: Path, name: str, info: TensorInfo, quantize: bool) -> Array:
    """A quantized input takes its stored integers, or with `quantize` real numbers."""
    file, subject = NumberFile(path), f"the input {name!r} is {info}"
    quantizes = quantize and info.quantization is not None
    is_real = quantizes or info.data_type.is_float
    free = [dim for dim in info.shape if not isinstance(dim, int)]
    if len(free) > 1:
        raise FileError(
            f"{path}: {subject}, and a count of numbers cannot tell the sizes {dims.format_shape(free)}; "
            "give all but one with --dim NAME=SIZE, or all with --shape"
        )
    fixed = math.prod(dim for dim in info.shape if isinstance(dim, int))

    def fills(count: int) -> bool:
        return count > 0 and count % fixed == 0 if free and fixed else count == fixed

    if (count := file.count_with_inner_commas(is_real)) and fills(count):
        raise file.doubtful_comma()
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
