"""Defines the cases for softmax and the normalizations."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, each_element, floats, gives, in_both_layouts, rescaled


def _normalized(x: Array, *statistics: Array, epsilon: float = 1e-5) -> Array:
    formula = each_element(
        lambda x, mean, variance, beta, gamma: gamma * (x - mean) / (variance + epsilon) ** 0.5 + beta
    )
    return formula(x, *statistics)


def _softmax(x: Array, axis: int = -1, beta: float = 1) -> Array:
    powers = np.exp(beta * x.astype(float))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _standard(x: Array, *affine: Array, axes: tuple[int, ...] = (-1,), epsilon: float = 1e-5) -> Array:
    x = x.astype(float)
    return _affine((x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon), *affine)


def _rms(x: Array, *affine: Array, axes: tuple[int, ...] = (-1,), epsilon: float = 1e-5) -> Array:
    x = x.astype(float)
    return _affine(x / np.sqrt((x**2).mean(axes, keepdims=True) + epsilon), *affine)


def _affine(x: Array, scale: Any = 1, bias: Any = 0) -> Array:
    return np.asarray(x * np.asarray(scale, float) + np.asarray(bias, float))


def _over_axes_cases(build: Callable[..., Any], expected: Callable[..., Array]) -> Iterator[Case]:
    name, x, scale, bias = build.__name__, normal(2, 3, 19), normal(19), normal(19, seed=1)
    yield Case(name, [x, scale, bias], build, expected)
    yield Case(f"{name}_plain", [x], build, expected)
    yield Case(f"{name}_empty", [normal(0, 3)], build, expected)
    for label, axes in {"two_axes": (1, 2), "middle_axis": (1,)}.items():
        options: dict[str, Any] = {"axes": axes, "epsilon": 0.5}
        yield Case(f"{name}_{label}", [x, normal(3, 1)], partial(build, **options), partial(expected, **options))
    for kind in OTHER_FLOATS:
        yield Case(f"{name}_{kind}", [each.astype(kind.numpy) for each in (x * 300, scale, bias)], build, expected)


def _local_response(x: Array, size: int, axes: tuple[int, ...]) -> Array:
    output = np.empty(x.shape)
    for at in np.ndindex(x.shape):
        window = (slice(max(i - (size - 1) // 2, 0), i + size // 2 + 1) if a in axes else i for a, i in enumerate(at))
        output[at] = x[at] * (2 + 0.3 * (x[tuple(window)] ** 2).sum()) ** -0.75
    return output


def _image_cases() -> Iterator[Case]:
    scale, bias = normal(6), normal(6, seed=1)
    for x in (normal(2, 5, 6), normal(2, 4, 5, 6)):
        axes = tuple(range(1, x.ndim))
        build = partial(L.instance_normalization, scale=scale, bias=bias, epsilon=0.1)
        expected = partial(_standard, x, scale, bias, axes=axes[:-1], epsilon=0.1)
        yield from in_both_layouts(f"instance_normalization_rank{x.ndim}", x, build, expected)
        build = partial(L.group_normalization, scale=scale, bias=bias, groups=2, epsilon=0.1)
        groups = np.concatenate([_standard(group, axes=axes, epsilon=0.1) for group in np.split(x, 2, -1)], -1)
        yield from in_both_layouts(f"group_normalization_rank{x.ndim}", x, build, partial(_affine, groups, scale, bias))
    build = partial(L.instance_normalization, scale=2.0, bias=-1.0)
    yield Case("instance_normalization_scalars", [x], build, gives(_standard(x, axes=(1, 2)) * 2 - 1))
    for channel, axes in {"across": (3,), "within": (1, 2)}.items():
        for size in (3, 4, 15):
            build = partial(L.local_response_normalization, size=size, alpha=0.3, beta=0.75, k=2, channel=channel)
            expected = partial(_local_response, x, size, axes)
            yield from in_both_layouts(f"normalization_{channel}_{size}", x, build, expected)


def _quantized_cases() -> Iterator[Case]:
    """The input is [-1, 7]: its mean is 3, its deviation 4 and its root mean square 5."""
    builders: dict[str, tuple[Callable[..., Any], list[int]]] = {
        "layer_normalization": (partial(L.layer_normalization, axes=1), [-10, 10]),
        "rms_normalization": (partial(L.rms_normalization, axes=1), [-2, 14]),
        "instance_normalization": (L.instance_normalization, [-10, 10]),
        "group_normalization": (partial(L.group_normalization, groups=1), [-10, 10]),
        "l2_normalization": (partial(L.l2_normalization, axis=1), [-1, 10]),
        "normalization": (partial(L.local_response_normalization, size=1), [-7, 10]),
        "log_softmax": (partial(L.log_softmax, axis=1), [-80, 0]),
    }
    for name, (build, stored) in builders.items():
        x, expected = quantized([[[1], [17]]], 0.5, 3), gives(np.reshape(stored, (1, 2, 1)))
        yield Case(f"{name}_quantized", [x], partial(build, requantize=rescaled(0.1)), expected)


def _vector_cases() -> Iterator[Case]:
    x = normal(2, 3, 19)
    yield Case("log_softmax", [x], L.log_softmax, gives(np.log(_softmax(x))))
    yield Case("log_softmax_beta", [x], partial(L.log_softmax, axis=1, beta=-2), gives(np.log(_softmax(x, 1, -2))))
    extremes = floats([1000, 0], [-math.inf, 5])
    yield Case("log_softmax_extremes", [extremes], L.log_softmax, gives([[0, -1000], [-math.inf, 0]]))
    yield Case("l2_normalization", [x], partial(L.l2_normalization, axis=1), gives(x / np.hypot.reduce(x, 1)[:, None]))
    build = partial(L.l2_normalization, epsilon=100)
    yield Case("l2_normalization_epsilon", [floats([3, 4], [30, 40])], build, gives([[0.3, 0.4], [0.6, 0.8]]))
    extremes, build = floats([3e30, 4e30], [3e-30, 4e-30], [0, 0]), partial(L.l2_normalization, epsilon=0)
    yield Case("l2_normalization_extremes", [extremes], build, gives([[0.6, 0.8], [0.6, 0.8], [0, 0]]))


def cases() -> Iterator[Case]:
    yield from _over_axes_cases(L.layer_normalization, _standard)
    yield from _over_axes_cases(L.rms_normalization, _rms)
    yield from _image_cases()
    yield from _quantized_cases()
    yield from _vector_cases()
    statistics = [normal(3), floats(0.5, 1, 2), normal(3, seed=1), normal(3, seed=2)]
    mean, variance, shift, scale = statistics
    build = partial(L.batch_normalization, mean=mean, variance=variance, beta=shift, gamma=scale, epsilon=0.1)
    for x in (normal(2, 3), normal(2, 4, 3), normal(2, 4, 5, 3)):
        expected = partial(_normalized, x, *statistics, epsilon=0.1)
        yield from in_both_layouts(f"batch_normalization_rank{x.ndim}", x, build, expected)
    for kind in OTHER_FLOATS:
        inputs = [each.astype(kind.numpy) for each in (normal(4, 3), *statistics)]
        yield Case(f"batch_normalization_{kind}", inputs, L.batch_normalization, _normalized)
        yield Case(f"softmax_{kind}", inputs[:1], L.softmax, _softmax)
    inputs = [floats(1, 0), floats(4, 1), floats(0, 1), floats(2, 3)]
    build = partial(L.batch_normalization, epsilon=0, requantize=rescaled(0.5))
    yield Case("batch_normalization_quantized", [quantized([[6, -2]], 0.5), *inputs], build, gives([[4, -4]]))

    for axis, beta in ((-1, 1), (0, 1), (1, 2.5), (-2, -0.5)):
        build = partial(L.softmax, axis=axis, beta=beta)
        yield Case(f"softmax_axis{axis}", [normal(2, 3, 19)], build, partial(_softmax, axis=axis, beta=beta))
    inf, nan = math.inf, math.nan
    extremes = floats([1000, 1000], [-1000, -1000], [-inf, 0], [-inf, -inf], [nan, 0])
    yield Case(
        "softmax_extremes", [extremes], L.softmax, gives([[0.5, 0.5], [0.5, 0.5], [0, 1], [nan, nan], [nan, nan]])
    )
    yield Case("softmax_empty", [normal(2, 0)], L.softmax, gives(np.zeros((2, 0))))
    scores, build = quantized([[0, 1], [-99, 99]], math.log(3)), partial(L.softmax, requantize=rescaled(1 / 256, -128))
    yield Case("softmax_quantized", [scores], build, gives([[-64, 64], [-128, 127]]))
