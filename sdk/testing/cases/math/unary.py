"""Defines the cases for mathematical functions of each element."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, each_element, floats, gives, rescaled

_Definitions = dict[Callable[..., Any], Callable[[float], float]]
_OF_ANY: _Definitions = {
    L.sign: lambda x: (x > 0) - (x < 0),
    L.absolute: abs,
    L.negative: lambda x: -x,
    L.square: lambda x: x * x,
}
_OF_POSITIVES: _Definitions = {
    L.sqrt: math.sqrt,
    L.rsqrt: lambda x: x**-0.5,
    L.exp: math.exp,
    L.log: math.log,
    L.log1p: math.log1p,
}
_OF_REALS: _Definitions = {
    L.round_even: round,
    L.expm1: math.expm1,
    L.floor: math.floor,
    L.ceil: math.ceil,
    L.sin: math.sin,
    L.cos: math.cos,
    L.tan: math.tan,
    L.atan: math.atan,
    L.sinh: math.sinh,
    L.cosh: math.cosh,
    L.asinh: math.asinh,
    L.erf: math.erf,
}
_OF_FRACTIONS: _Definitions = {L.asin: math.asin, L.acos: math.acos, L.atanh: math.atanh}


def cases() -> Iterator[Case]:
    for build, formula in _OF_ANY.items():
        yield Case(build.__name__, [normal(3, 7)], build, each_element(formula))
        yield Case(f"{build.__name__}_int32", [integers(3, 7)], build, each_element(formula))
    for build, formula in _OF_POSITIVES.items():
        yield Case(build.__name__, [abs(normal(3, 7)) + 0.1], build, each_element(formula))
    for build, formula in _OF_REALS.items():
        yield Case(
            build.__name__, [np.arange(-3, 3, 0.25, dtype=np.float32).reshape(3, 8)], build, each_element(formula)
        )
    for build, formula in _OF_FRACTIONS.items():
        yield Case(build.__name__, [floats(-0.9, -0.2, 0, 0.5)], build, each_element(formula))
    yield Case("acosh", [floats(1, 1.5, 40)], L.acosh, each_element(math.acosh))
    for name, build in (("log1p", L.log1p), ("expm1", L.expm1)):
        yield Case(f"{name}_tiny", [floats(1e-9, -2e-9)], build, gives([1e-9, -2e-9]))
    for kind in OTHER_FLOATS:
        yield Case(f"erf_{kind}", [normal(9, dtype=kind.numpy)], L.erf, each_element(math.erf))
        yield Case(f"exp_{kind}", [normal(9, dtype=kind.numpy)], L.exp, each_element(math.exp))
    inf, nan = math.inf, math.nan
    extremes = [floats(-inf, -1, 0, inf, nan)]
    yield Case("sign_extremes", extremes, L.sign, gives([-1, -1, 0, 1, nan]))
    yield Case("erf_extremes", extremes, L.erf, each_element(math.erf))
    yield Case("is_nan", extremes, L.is_nan, each_element(math.isnan))
    yield Case("is_inf", extremes, L.is_inf, each_element(math.isinf))
    yield Case("logical_not", [np.array([True, False])], lambda x: [L.logical_not(x), ~x], gives(*[[False, True]] * 2))
    yield Case("bitwise_not", [np.array([0, 5, 255], np.uint8)], L.bitwise_not, gives([255, 250, 0]))
    yield Case("sqrt_extremes", extremes, L.sqrt, gives([nan, nan, 0, inf, nan]))
    yield Case("rsqrt_extremes", extremes, L.rsqrt, gives([nan, nan, inf, 0, nan]))
    yield Case("log_extremes", extremes, L.log, gives([nan, nan, -inf, inf, nan]))
    yield Case("exp_extremes", [floats(-inf, -200, 0, 200, nan)], L.exp, gives([0, 0, 1, inf, nan]))
    yield Case("unary_operators_scalar", [np.array(-2, np.float32)], lambda x: [-x, abs(x)], gives(2, 2))
    yield Case("log_empty", [normal(2, 0)], L.log, gives(np.zeros((2, 0))))
    square = partial(L.elementwise_unary, operation="square", requantize=rescaled(0.25, -128))
    yield Case("square_quantized", [quantized([1, -2, 5, 99], 0.5, 1)], square, gives([-128, -119, -112, 127]))
