"""Defines the cases for arithmetic on two tensors."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, each_element, floats, gives, rescaled

_DEFINITIONS: dict[Callable[..., Any], Callable[[float, float], float]] = {
    L.add: operator.add,
    L.subtract: operator.sub,
    L.multiply: operator.mul,
    L.floor_divide: operator.floordiv,
    L.mod: operator.mod,
    L.fmod: math.fmod,
    L.maximum: max,
    L.minimum: min,
    L.squared_difference: lambda a, b: (a - b) ** 2,
}


def _arithmetic(x: Any) -> Any:
    return (2 - x) * 3 + 1 / (x**2 + 1) - 2**x // 64


def cases() -> Iterator[Case]:
    for build, formula in _DEFINITIONS.items():
        name, expected = build.__name__, each_element(formula)
        yield Case(name, [normal(2, 1, 5), normal(3, 1)], build, expected)
        yield Case(f"{name}_int32", [integers(2, 5), integers(5, low=1)], build, expected)
    yield Case("divide", [normal(2, 1, 5), normal(3, 1)], L.divide, each_element(operator.truediv))
    yield Case("atan2", [normal(2, 5), normal(5)], L.atan2, each_element(math.atan2))
    yield Case(
        "mod_operator", [integers(2, 5, low=1)], lambda x: -x % 4 + 7 % x, each_element(lambda x: -x % 4 + 7 % x)
    )
    yield Case("power", [abs(normal(2, 5)), normal(5)], L.power, each_element(math.pow))
    for kind in OTHER_FLOATS:
        pair = [normal(3, 4, dtype=kind.numpy), normal(4, dtype=kind.numpy)]
        yield Case(f"multiply_{kind}", pair, L.multiply, each_element(operator.mul))
    yield Case("operators", [normal(2, 19)], _arithmetic, each_element(_arithmetic))
    yield Case("multiply_by_itself", [normal(2, 3)], lambda x: x * x, np.square)
    yield Case("subtract_from_constant", [normal(2, 3, 4, 5)], lambda x: normal(5) - x, lambda x: normal(5) - x)
    yield Case("add_scalars", [np.array(2, np.float32)] * 2, L.add, gives(4))
    yield Case("add_empty", [normal(0, 1), normal(3)], L.add, gives(np.zeros((0, 3))))

    inf, nan = math.inf, math.nan
    extremes = [floats(nan, 1, inf, -1, 0), floats(1, nan, inf, 0, 0)]
    yield Case("maximum_extremes", extremes, L.maximum, gives([nan, nan, inf, 0, 0]))
    yield Case("minimum_extremes", extremes, L.minimum, gives([nan, nan, inf, -1, 0]))
    yield Case("divide_extremes", extremes, L.divide, gives([nan, nan, nan, -inf, nan]))
    yield Case("power_negative_base", [floats(-2, -2, 0), floats(3, 0.5, 0)], L.power, gives([-8, nan, 1]))

    signs = [np.array([7, -7, 7, -7, 2**62 + 3]), np.array([2, 2, -2, -2, 2])]
    yield Case("divide_int64", signs, L.divide, gives([3, -3, -3, 3, 2**61 + 1]))
    yield Case("floor_divide_int64", signs, L.floor_divide, gives([3, -4, -4, 3, 2**61 + 1]))
    yield Case("mod_int64", signs, L.mod, gives([1, 1, -1, -1, 1]))
    yield Case("fmod_int64", signs, L.fmod, gives([1, -1, 1, -1, 1]))
    powers = [np.array([3, -2, 2, 1, -1]), np.array([4, 3, -1, -2, -3])]
    yield Case("power_int64", powers, L.power, gives([81, -8, 0, 1, -1]))
    yield Case("add_wraps_uint8", [np.array([250, 3], np.uint8)], lambda x: x + 10, gives([4, 13]))

    scaled = [quantized([1, 3, 127, -128], 0.5, 1), quantized([4, -8, 127, -128], 0.25)]
    add = partial(L.elementwise_binary, operation="add", requantize=rescaled(0.5, -2))
    yield Case("add_quantized", scaled, add, gives([0, -4, 127, -128]))
    alike = [quantized([1, 9], 0.1, 3), quantized([4, -8], 0.1, 3)]
    yield Case("maximum_quantized", alike, L.maximum, gives([4, 9]))
