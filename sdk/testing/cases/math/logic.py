"""Defines the cases for comparisons, logic, bit operations and selection."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, each_element, floats, gives

_Definitions = dict[Callable[..., Any], Callable[[Any, Any], Any]]
_COMPARISONS: _Definitions = {
    L.equal: operator.eq,
    L.not_equal: operator.ne,
    L.greater: operator.gt,
    L.greater_equal: operator.ge,
    L.less: operator.lt,
    L.less_equal: operator.le,
}
_LOGICAL: _Definitions = {
    L.logical_and: lambda a, b: a and b,
    L.logical_or: lambda a, b: a or b,
    L.logical_xor: operator.ne,
}
_BITWISE: _Definitions = {
    L.bitwise_and: operator.and_,
    L.bitwise_or: operator.or_,
    L.bitwise_xor: operator.xor,
    L.shift_left: operator.lshift,
    L.shift_right: operator.rshift,
}


def _masks(x: Any) -> Any:
    return ((x < 5) & (x >= -5) | (x > 7)) ^ (x <= 0) ^ ((3 & x | 8) > (9 ^ x))


def cases() -> Iterator[Case]:
    numbers, flags = floats(-math.inf, -1, -0.0, 0, 2, math.nan), np.array([True, False])
    for build, formula in _COMPARISONS.items():
        name, expected = build.__name__, each_element(formula)
        yield Case(name, [numbers[:, None], numbers], build, expected)
        yield Case(f"{name}_int64", [np.array([2**62 - 1, 2**62, 2**62 + 1]), np.array(2**62)], build, expected)
    for kind in OTHER_FLOATS:
        yield Case(f"less_{kind}", [normal(3, 4, dtype=kind.numpy)], lambda x: x < 0.5, each_element(lambda x: x < 0.5))
    yield Case("equal_bool", [flags[:, None], flags], L.equal, each_element(operator.eq))
    scaled = [quantized([3, 5, 7], 0.5, 1), quantized([8, 8, 8], 0.25)]
    yield Case("greater_equal_quantized", scaled, L.greater_equal, gives([False, True, True]))
    for build, formula in _LOGICAL.items():
        yield Case(build.__name__, [flags[:, None], flags], build, each_element(formula))
    for build, formula in _BITWISE.items():
        yield Case(build.__name__, [integers(3, 5), integers(5, low=0)], build, each_element(formula))
    beyond = [np.array([-5, 5, -5, 5, 65], np.int8), np.array([8, 100, -1, -1, 1], np.int8)]
    yield Case("shift_left_beyond", beyond, L.shift_left, gives([0, 0, 0, 0, -126]))
    yield Case("shift_right_beyond", beyond, L.shift_right, gives([-1, 0, -1, 0, 32]))
    yield Case("logic_operators", [np.arange(-9, 9, dtype=np.int32)], _masks, each_element(_masks))

    chosen = each_element(lambda flag, a, b: a if flag else b)
    yield Case("where", [flags[:, None, None], normal(3, 1), normal(4)], L.where, chosen)
    yield Case("where_number", [flags, np.array([3, 4], np.int16)], lambda c, x: L.where(c, -1, x), gives([-1, 4]))
    yield Case("where_numbers", [flags], lambda c: L.where(c, 0, -math.inf), gives([0, -math.inf]))
    alike = [quantized([1, 9], 0.1, 3), quantized([4, -8], 0.1, 3)]
    yield Case("where_quantized", [flags, *alike], L.where, gives([1, -8]))
