import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright import layers
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, each_element, floats, gives, rescaled

_Definitions = dict[Callable[..., Any], Callable[[float], float]]
_OF_ANY: _Definitions = {layers.absolute: abs, layers.negative: lambda x: -x, layers.square: lambda x: x * x}
_OF_POSITIVES: _Definitions = {
    layers.sqrt: math.sqrt,
    layers.rsqrt: lambda x: x**-0.5,
    layers.exp: math.exp,
    layers.log: math.log,
}


def cases() -> Iterator[Case]:
    for build, formula in _OF_ANY.items():
        yield Case(build.__name__, [normal(3, 7)], build, each_element(formula))
        yield Case(f"{build.__name__}_int32", [integers(3, 7)], build, each_element(formula))
    for build, formula in _OF_POSITIVES.items():
        yield Case(build.__name__, [abs(normal(3, 7)) + 0.1], build, each_element(formula))
    for kind in OTHER_FLOATS:
        yield Case(f"exp_{kind}", [normal(9, dtype=kind.numpy)], layers.exp, each_element(math.exp))
    inf, nan = math.inf, math.nan
    extremes = [floats(-inf, -1, 0, inf, nan)]
    yield Case("sqrt_extremes", extremes, layers.sqrt, gives([nan, nan, 0, inf, nan]))
    yield Case("rsqrt_extremes", extremes, layers.rsqrt, gives([nan, nan, inf, 0, nan]))
    yield Case("log_extremes", extremes, layers.log, gives([nan, nan, -inf, inf, nan]))
    yield Case("exp_extremes", [floats(-inf, -200, 0, 200, nan)], layers.exp, gives([0, 0, 1, inf, nan]))
    yield Case("unary_operators_scalar", [np.array(-2, np.float32)], lambda x: [-x, abs(x)], gives(2, 2))
    yield Case("log_empty", [normal(2, 0)], layers.log, gives(np.zeros((2, 0))))
    square = partial(layers.elementwise_unary, operation="square", requantize=rescaled(0.25, -128))
    yield Case("square_quantized", [quantized([1, -2, 5, 99], 0.5, 1)], square, gives([-128, -119, -112, 127]))
