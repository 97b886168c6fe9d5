"""Defines the cases for activation functions."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, each_element, floats, gives, rescaled


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


def _elu(x: float, alpha: float = 1) -> float:
    return x if x > 0 else alpha * (math.exp(x) - 1)


def _with(function: str, *parameters: float) -> Callable[..., Any]:
    return lambda x: L.activation(x, function, *parameters)


_DEFINITIONS: dict[str, tuple[Callable[..., Any], Callable[[float], float]]] = {
    "relu": (L.relu, lambda x: max(x, 0)),
    "relu6": (L.relu6, lambda x: min(max(x, 0), 6)),
    "bounded_relu": (partial(L.bounded_relu, lower=-1, upper=2), lambda x: min(max(x, -1), 2)),
    "bounded_relu_above": (partial(L.bounded_relu, lower=-math.inf, upper=2), lambda x: min(x, 2)),
    "leaky_relu": (L.leaky_relu, lambda x: x if x > 0 else 0.01 * x),
    "leaky_relu_steep": (partial(L.leaky_relu, alpha=2), lambda x: x if x > 0 else 2 * x),
    "thresholded_relu": (_with("thresholded_relu", 1.5), lambda x: x if x > 1.5 else 0),
    "soft_relu": (L.soft_relu, lambda x: math.log(1 + math.exp(x))),
    "linear": (_with("linear", 2, -3), lambda x: 2 * x - 3),
    "sigmoid": (L.sigmoid, _sigmoid),
    "hard_sigmoid": (L.hard_sigmoid, lambda x: min(max(0.2 * x + 0.5, 0), 1)),
    "hard_sigmoid_shifted": (_with("hard_sigmoid", 1 / 6, 0.25), lambda x: min(max(x / 6 + 0.25, 0), 1)),
    "tanh": (L.tanh, math.tanh),
    "tanh_scaled": (_with("tanh", 2, 0.5), lambda x: 2 * math.tanh(x / 2)),
    "softsign": (L.softsign, lambda x: x / (1 + abs(x))),
    "elu": (partial(L.elu, alpha=0.5), partial(_elu, alpha=0.5)),
    "selu": (L.selu, lambda x: 1.050701 * _elu(x, 1.6732632)),
    "celu": (_with("celu", 2), lambda x: 2 * _elu(x / 2)),
    "swish": (L.swish, lambda x: x * _sigmoid(x)),
    "swish_scaled": (_with("swish", 1.702), lambda x: x * _sigmoid(1.702 * x)),
    "hard_swish": (L.hard_swish, lambda x: 0 if x < -3 else x if x > 3 else x * (x + 3) / 6),
    "mish": (L.mish, lambda x: x * math.tanh(math.log(1 + math.exp(x)))),
    "gelu": (L.gelu, lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": (partial(L.gelu, approximate=True), lambda x: x * _sigmoid(1.5957691 * (x + 0.044715 * x**3))),
}


def cases() -> Iterator[Case]:
    for name, (build, formula) in _DEFINITIONS.items():
        yield Case(name, [np.arange(-7, 7, 0.25, dtype=np.float32).reshape(2, 4, 7)], build, each_element(formula))
    for kind in OTHER_FLOATS:
        yield Case(f"sigmoid_{kind}", [normal(3, 5, dtype=kind.numpy)], L.sigmoid, each_element(_sigmoid))
    yield Case("gelu_scalar", [np.array(1, np.float32)], L.gelu, gives(0.8413447))
    yield Case("gelu_empty", [normal(0, 3)], L.gelu, gives(np.zeros((0, 3))))

    inf, nan = math.inf, math.nan
    extremes = [floats(-inf, -200, 200, inf, nan)]
    yield Case("relu_extremes", extremes, L.relu, gives([0, 0, 200, inf, nan]))
    yield Case("relu6_extremes", extremes, L.relu6, gives([0, 0, 6, 6, nan]))
    yield Case("sigmoid_extremes", extremes, L.sigmoid, gives([0, 0, 1, 1, nan]))
    yield Case("tanh_extremes", extremes, L.tanh, gives([-1, -1, 1, 1, nan]))
    yield Case("soft_relu_extremes", extremes, L.soft_relu, gives([0, 0, 200, inf, nan]))
    yield Case("elu_extremes", extremes, L.elu, gives([-1, -1, 200, inf, nan]))

    yield Case("relu_int32", [integers(2, 5)], L.relu, each_element(lambda x: max(x, 0)))
    wide_bounds = partial(L.bounded_relu, lower=-inf, upper=100)
    yield Case("bounded_relu_uint8", [np.array([0, 99, 255], np.uint8)], wide_bounds, gives([0, 99, 100]))
    yield Case("relu6_quantized", [quantized([-9, -3, 2, 20], 0.5, -3)], L.relu6, gives([-3, -3, 2, 9]))
    sigmoid = partial(L.sigmoid, requantize=rescaled(1 / 256, data_type="uint8"))
    yield Case("sigmoid_quantized", [quantized([-128, 0, 4, 127], 0.25)], sigmoid, gives([0, 128, 187, 255]))
    ties = [quantized([1, 5, -5, 3], 0.5)]  # 0.5, 2.5, -2.5 and 1.5
    for rounding, steps in (("half_away", [1, 3, -3, 2]), ("half_even", [0, 2, -2, 2])):
        requantize = partial(L.activation, function="linear", requantize=rescaled(1, 7, rounding=rounding))
        yield Case(f"requantize_{rounding}", ties, requantize, gives(np.add(steps, 7)))

    leaky = each_element(lambda x, alpha: x if x >= 0 else alpha * x)
    yield Case("prelu", [normal(2, 3, 4), normal(3, 1)], L.prelu, leaky)
    yield Case("prelu_int32", [integers(4), integers(2, 1)], L.prelu, leaky)
    slopes = [quantized([-7, 1, 7], 0.5, 1), quantized([2], 0.25)]
    yield Case("prelu_quantized", slopes, partial(L.prelu, requantize=rescaled(1, 5)), gives([3, 5, 8]))
