import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright.core import Array
from netwright.layers import batch_normalization, softmax
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, each_element, floats, gives, rescaled, to_nchw


def _normalized(x: Array, *statistics: Array, epsilon: float = 1e-5) -> Array:
    formula = each_element(
        lambda x, mean, variance, beta, gamma: gamma * (x - mean) / (variance + epsilon) ** 0.5 + beta
    )
    return formula(x, *statistics)


def _softmax(x: Array, axis: int = -1, beta: float = 1) -> Array:
    powers = np.exp(beta * x.astype(float))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _batch_normalization_cases(x: Array, statistics: list[Array]) -> Iterator[Case]:
    name, expected = f"batch_normalization_rank{x.ndim}", partial(_normalized, x, *statistics, epsilon=0.1)
    yield Case(name, [x], lambda x: batch_normalization(x, *statistics, epsilon=0.1), lambda _: expected())
    nchw = partial(batch_normalization, epsilon=0.1, layout="NCHW")
    yield Case(f"{name}_nchw", [to_nchw(x)], lambda x: nchw(x, *statistics), lambda _: to_nchw(expected()))


def cases() -> Iterator[Case]:
    statistics = [normal(3), floats(0.5, 1, 2), normal(3, seed=1), normal(3, seed=2)]
    for x in (normal(2, 3), normal(2, 4, 3), normal(2, 4, 5, 3)):
        yield from _batch_normalization_cases(x, statistics)
    for kind in OTHER_FLOATS:
        inputs = [each.astype(kind.numpy) for each in (normal(4, 3), *statistics)]
        yield Case(f"batch_normalization_{kind}", inputs, batch_normalization, _normalized)
        yield Case(f"softmax_{kind}", inputs[:1], softmax, _softmax)
    inputs = [floats(1, 0), floats(4, 1), floats(0, 1), floats(2, 3)]
    build = partial(batch_normalization, epsilon=0, requantize=rescaled(0.5))
    yield Case("batch_normalization_quantized", [quantized([[6, -2]], 0.5), *inputs], build, gives([[4, -4]]))

    for axis, beta in ((-1, 1), (0, 1), (1, 2.5), (-2, -0.5)):
        build = partial(softmax, axis=axis, beta=beta)
        yield Case(f"softmax_axis{axis}", [normal(2, 3, 19)], build, partial(_softmax, axis=axis, beta=beta))
    inf, nan = math.inf, math.nan
    extremes = floats([1000, 1000], [-1000, -1000], [-inf, 0], [-inf, -inf], [nan, 0])
    yield Case("softmax_extremes", [extremes], softmax, gives([[0.5, 0.5], [0.5, 0.5], [0, 1], [nan, nan], [nan, nan]]))
    yield Case("softmax_empty", [normal(2, 0)], softmax, gives(np.zeros((2, 0))))
    scores, build = quantized([[0, 1], [-99, 99]], math.log(3)), partial(softmax, requantize=rescaled(1 / 256, -128))
    yield Case("softmax_quantized", [scores], build, gives([[-64, 64], [-128, 127]]))
