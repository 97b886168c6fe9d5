"""Builds NumPy's elementwise functions that are not ufuncs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, require
from netwright.layers.arrays.promotion import as_slot, cast, promoted
from netwright.layers.arrays.table import implements
from netwright.layers.builders import network_of


def chosen_type(dtype: Any) -> np.dtype[Any]:
    """The type that a `dtype` argument names. A float64 that is asked for is float64."""
    return DataType.of(dtype if dtype in ("bfloat16", DataType.BFLOAT16) else np.dtype(dtype)).numpy


def as_condition(condition: Any) -> Any:
    """Make booleans of any operand, but for the bool that `==` gives for a slot."""
    require(not isinstance(condition, bool), "the condition is a Python bool; use `np.equal` for `==` on a slot")
    if not isinstance(condition, OutputSlot):
        return np.asarray(condition, bool)
    return cast(condition, np.dtype(bool)) if condition.network.has_types else condition


@implements("astype")
def astype(x: OutputSlot, dtype: Any) -> OutputSlot:
    """Convert to another type."""
    return cast(x, chosen_type(dtype))


@implements("copy", "real")
def _same(a: OutputSlot) -> OutputSlot:
    return a


@implements("where")
def where(condition: Any, *choices: Any) -> Any:
    """Choose each element from one of two operands, or else find the true ones."""
    if not choices:
        return np.nonzero(condition)
    require(len(choices) == 2, "give both choices, or neither")
    return L.where(as_condition(condition), *promoted(*choices, network=network_of([condition, *choices])))


@implements("select")
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    require(len(condlist) == len(choicelist), "give a choice for each condition")
    network = network_of([*condlist, *choicelist, default])
    *choices, last = promoted(*choicelist, default, network=network)
    result = as_slot(last, network)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result


@implements("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = _within(a, a_min if min is None else min), _within(a, a_max if max is None else max)
    given = [each for each in (a, low, high) if each is not None]
    network = network_of(given)
    a = as_slot(promoted(*given)[0], network)
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _within(a: Any, bound: Any) -> Any:
    """Move a Python integer into the range of an integer tensor's type, as NumPy does with a bound."""
    if type(bound) is not int or not isinstance(a, OutputSlot) or not a.info.data_type.is_integer:
        return bound
    low, high = a.info.data_type.integer_range
    return min(max(bound, low), high)


@implements("round", "around")
def _round(a: OutputSlot, decimals: int = 0) -> Any:
    if a.info.data_type.is_integer:
        require(decimals >= 0, "integers cannot be rounded to tens; convert them with `astype`")
        return a
    if decimals == 0:
        return np.rint(a)
    factor = 10.0 ** abs(decimals)
    return np.rint(a * factor) / factor if decimals > 0 else np.rint(a / factor) * factor


@implements("nan_to_num")
def _nan_to_num(x: OutputSlot, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    if not x.info.data_type.is_float:
        return x
    largest = float(np.nextafter(np.array(np.inf, x.dtype), np.array(0, x.dtype)))  # `finfo` lacks bfloat16
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    tests = [np.isnan(x), np.equal(x, np.inf), np.equal(x, -np.inf)]
    return _select(tests, [nan, high, low], x)


@implements("isclose")
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    a, b = promoted(a, b, 1.0)[:2]
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | np.equal(a, b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close
