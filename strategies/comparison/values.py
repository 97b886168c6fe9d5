"""Measures the difference between two tensors as real numbers, though their types may differ."""

from collections.abc import Iterable

import attrs
import numpy as np

from netwright.backends.reference.quantized import dequantize, quantize
from netwright.core import Array, DataType, Rounding, TensorInfo
from netwright.strategies.verification.tolerance import ROUNDING, discrepancy

# Backends sum in different orders, and a long sum that cancels keeps the rounding of its largest terms.
_SUMMING = 2e-5


@attrs.frozen(eq=False)
class Value:
    """A tensor's array as it is stored, with the type that tells what it means."""

    stored: Array
    info: TensorInfo
    """For the type and the quantization. The shape is that of `stored`."""

    @property
    def real(self) -> Array:
        """The array, dequantized if it is quantized."""
        return dequantize(self.stored, self.info) if self.info.quantization else self.stored

    def has_type_of(self, info: TensorInfo) -> bool:
        """Tell whether `info` has the same data type and quantization."""
        return (self.info.data_type, self.info.quantization) == (info.data_type, info.quantization)

    def beside(self, info: TensorInfo) -> "Value":
        """Take the same integers as `info` has them, if just one of the two is quantized: ONNX's tensors never are."""
        is_unmarked = self.info.data_type is info.data_type and bool(self.info.quantization) != bool(info.quantization)
        return Value(self.stored, info) if is_unmarked else self

    def stored_as(self, info: TensorInfo) -> Array:
        """Convert the array to the data type and quantization of `info`."""
        if self.beside(info).has_type_of(info):
            return self.stored
        with np.errstate(all="ignore"):
            if info.quantization:
                return quantize(self.real, info, Rounding.HALF_EVEN)
            return self.real.astype(info.data_type.numpy)


def distance(first: Value, second: Value) -> float:
    """Return the largest absolute difference. It is infinite if the shapes differ, or only one side has a NaN there."""
    if first.stored.shape != second.stored.shape:
        return np.inf
    a, b = first.real.ravel(), second.real.ravel()
    with np.errstate(all="ignore"):
        differs = (a != b) & ((a == a) | (b == b))
        largest = np.abs(a[differs].astype(np.float64) - b[differs].astype(np.float64)).max(initial=0)
    return np.inf if np.isnan(largest) else float(largest)


def magnitude(value: Value) -> float:
    """Return the largest finite absolute value."""
    sizes = np.abs(value.real.astype(np.float64))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def symptom(expected: Value, found: Value, tolerance: float, passed_through: Iterable[TensorInfo] = ()) -> str | None:
    """Describe how `found` is wrong beyond the rounding of the coarsest type involved, or return None.

    `tolerance` is a further share of the largest value. `passed_through` are the types that `found` was computed from.
    """
    infos = [expected.info, found.info]
    if not any(info.data_type.is_float for info in infos) and expected.has_type_of(found.info):
        if not (cause := discrepancy(expected.stored, found.stored, expected.info, tolerance)):
            return None
        if not expected.info.quantization:
            return cause
        return discrepancy(expected.real, found.real, TensorInfo(())) or cause
    if step := max((max(info.quantization.scales) for info in infos if info.quantization), default=0):
        tolerance += step / (magnitude(expected) or step)
    types = [info.data_type for info in (*infos, *passed_through)]
    coarsest = max([DataType.FLOAT32 if step else DataType.FLOAT64, *types], key=lambda kind: ROUNDING.get(kind, 0))
    tolerance += 0 if coarsest is DataType.FLOAT64 else max(_SUMMING, ROUNDING[coarsest] / 4)
    wide = np.float64 if coarsest is DataType.FLOAT64 else np.float32
    with np.errstate(over="ignore"):
        return discrepancy(expected.real.astype(wide), found.real.astype(wide), TensorInfo((), coarsest), tolerance)
