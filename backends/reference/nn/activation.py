"""Computes activation functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.math.unary import erf
from netwright.core import Array
from netwright.layers import ActivationDescriptor, PreluDescriptor
from netwright.layers import ActivationFunction as F


def sigmoid(x: Array) -> Array:
    """Compute `1 / (1 + exp(-x))` without overflow."""
    small = np.exp(-np.abs(x))  # cannot overflow
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _clip(x: Array, low: float, high: float) -> Array:
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (low, high))
    return np.asarray(np.minimum(np.maximum(x, low), high))


_FORMULAS: dict[F, Callable[[Array, float, float], Any]] = {
    F.RELU: lambda x, a, b: np.maximum(x, 0),
    F.BOUNDED_RELU: _clip,
    F.LEAKY_RELU: lambda x, a, b: np.where(x > 0, x, a * x),
    F.THRESHOLDED_RELU: lambda x, a, b: np.where(x > a, x, 0),
    F.SOFT_RELU: lambda x, a, b: np.logaddexp(x, 0),
    F.LINEAR: lambda x, a, b: a * x + b,
    F.SIGMOID: lambda x, a, b: sigmoid(x),
    F.HARD_SIGMOID: lambda x, a, b: np.clip(a * x + b, 0, 1),
    F.TANH: lambda x, a, b: a * np.tanh(b * x),
    F.SOFTSIGN: lambda x, a, b: x / (1 + np.abs(x)),
    F.ELU: lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    F.SELU: lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    F.CELU: lambda x, a, b: np.maximum(x, 0) + np.minimum(a * np.expm1(x / a), 0),
    F.SWISH: lambda x, a, b: x * sigmoid(a * x),
    F.HARD_SWISH: lambda x, a, b: x * (np.clip(x + 3, 0, 6) / 6),
    F.MISH: lambda x, a, b: x * np.tanh(np.logaddexp(x, 0)),
    F.GELU: lambda x, a, b: x * ((1 + erf(x / math.sqrt(2))) / 2),
    F.GELU_TANH: lambda x, a, b: x * ((1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2),
}


def activated(activation: ActivationDescriptor, values: Array) -> Array:
    """Apply the descriptor's function, with its `alpha` and `beta`."""
    return np.asarray(_FORMULAS[activation.function](values, activation.alpha, activation.beta))


@ref_workload(ActivationDescriptor)
class RefActivationWorkload(RefWorkload[ActivationDescriptor]):
    def compute(self, input: Array) -> Array:
        return activated(self.parameters, input)


@ref_workload(PreluDescriptor)
class RefPreluWorkload(RefWorkload[PreluDescriptor]):
    def compute(self, input: Array, alpha: Array) -> Array:
        return np.where(input < 0, input * alpha, input)
