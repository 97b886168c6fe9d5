"""Reads elementwise arithmetic as a sum of products, which is the same however an exporter grouped it."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import Array, DataType, Layer, OutputSlot

Factor = tuple[OutputSlot, float]
"""A tensor and its exponent: 1, -1, 0.5 or -0.5."""

# The formulas worth recognizing are small, and these bounds keep the search short.
_MOST_LAYERS = 8
_MOST_TERMS = 3
# Exporters write constants with as few as six digits.
_ROUNDING = {DataType.FLOAT16: 1e-3, DataType.BFLOAT16: 8e-3, DataType.FLOAT32: 3e-6, DataType.FLOAT64: 1e-12}

_B, _U = L.BinaryOperation, L.UnaryOperation
_EXPONENTS = {_U.SQUARE: 2.0, _U.SQRT: 0.5, _U.RSQRT: -0.5}


class Term(NamedTuple):
    """One product in a sum: a number times powers of tensors."""

    coefficient: float
    factors: tuple[Factor, ...] = ()


class Formula:
    """A tensor multiplied out into `terms`: `x * (1 + y) / 2` is `0.5 x + 0.5 x y`.

    It looks back as far as tensors that are not arithmetic, or that have several readers. With `opaque` it is just the
    tensor. Nothing is cancelled or collected, since `x / x` and `x - x` are not constant for an infinite `x`.
    """

    def __init__(self, tensor: OutputSlot, *, opaque: bool = False) -> None:
        self.layers: list[Layer] = []
        """The layers that the terms stand for, last first."""
        self._rounding = _ROUNDING.get(tensor.info.data_type, 0.0)
        self.terms = [Term(1, ((tensor, 1),))] if opaque else self._expanded(tensor)

    def coefficients(self, *products: list[Factor]) -> list[float] | None:
        """The coefficient of each of `products`, or 0 for one that is absent. None if there are other terms."""
        wanted, found = [Counter(factors) for factors in products], [0.0] * len(products)
        for coefficient, factors in self.terms:
            counted = Counter(factors)
            if counted not in wanted or found[wanted.index(counted)] or not 0 < abs(coefficient) < math.inf:
                return None
            found[wanted.index(counted)] = coefficient
        return found

    def equals(self, *terms: tuple[float, list[Factor]]) -> bool:
        """Whether it is the sum of these (coefficient, factors) pairs, up to the rounding of its constants."""
        found = self.coefficients(*(factors for _, factors in terms))
        return found is not None and all(self.is_close(a, b) for a, (b, _) in zip(found, terms, strict=True))

    def is_close(self, actual: float, wanted: float) -> bool:
        """Whether two numbers agree, as far as an exported constant of the tensor's type can."""
        return math.isclose(actual, wanted, rel_tol=self._rounding)

    @property
    def tensors(self) -> list[OutputSlot]:
        """The tensors that the terms have as factors, each once."""
        return list(dict.fromkeys(tensor for term in self.terms for tensor, _ in term.factors))

    def _operand(self, tensor: OutputSlot) -> list[Term]:
        if (value := scalar_value(tensor)) is not None:
            return [Term(value)]
        return self._expanded(tensor) if tensor.sole_consumer else [Term(1, ((tensor, 1),))]

    def _expanded(self, tensor: OutputSlot) -> list[Term]:
        count = len(self.layers)
        self.layers.append(tensor.layer)
        terms = self._terms(tensor.layer) if count < _MOST_LAYERS else None
        if terms is None or len(terms) > _MOST_TERMS:
            del self.layers[count:]
            return [Term(1, ((tensor, 1),))]
        return terms

    def _terms(self, layer: Layer) -> list[Term] | None:
        match layer.descriptor:
            case L.ElementwiseBinaryDescriptor(operation=_B.ADD | _B.SUBTRACT as operation):
                sign = Term(1 if operation is _B.ADD else -1)
                return self._operand(layer.source(0)) + _product([sign], self._operand(layer.source(1)))
            case L.ElementwiseBinaryDescriptor(operation=_B.MULTIPLY):
                return _product(self._operand(layer.source(0)), self._operand(layer.source(1)))
            case L.ElementwiseBinaryDescriptor(operation=_B.DIVIDE):
                divisor = self._power(layer.source(1), -1)
                return divisor and _product(self._operand(layer.source(0)), divisor)
            case L.ElementwiseBinaryDescriptor(operation=_B.POWER):
                return self._power(layer.source(0), scalar_value(layer.source(1)))
            case L.ElementwiseUnaryDescriptor(operation=_U.NEGATIVE):
                return _product([Term(-1)], self._operand(layer.source()))
            case L.ElementwiseUnaryDescriptor(operation=operation):
                return self._power(layer.source(), _EXPONENTS.get(operation))
            case L.ActivationDescriptor(function=L.ActivationFunction.LINEAR, alpha=alpha, beta=beta):
                return _product([Term(alpha)], self._operand(layer.source())) + ([Term(beta)] if beta else [])
        return None

    def _power(self, base: OutputSlot, exponent: float | None) -> list[Term] | None:
        if exponent in (0.5, -0.5):
            return [Term(1, ((base, exponent),))]
        if exponent in (2, 3):
            return [Term(1, ((base, 1),) * int(exponent))]
        if exponent != -1 or len(terms := self._operand(base)) != 1 or not terms[0].coefficient:
            return None
        return [Term(1 / terms[0].coefficient, tuple((tensor, -power) for tensor, power in terms[0].factors))]


def _product(left: list[Term], right: list[Term]) -> list[Term]:
    return [Term(a.coefficient * b.coefficient, a.factors + b.factors) for a in left for b in right]


def scalar_value(tensor: OutputSlot) -> float | None:
    """The value of `tensor` if it is an unquantized constant of one element, or else None."""
    data = tensor.const_tensor
    return float(data.array.item()) if data is not None and data.info.size == 1 and not data.info.quantization else None


def cast_if_in_range(values: Array, data_type: DataType) -> Array | None:
    """`values` in `data_type`. None if they overflow, or are so small that even the largest loses its digits."""
    with np.errstate(all="ignore"):
        stored = np.asarray(values).astype(data_type.numpy)
    smallest = np.finfo(np.float16 if data_type is DataType.FLOAT16 else np.float32).smallest_normal
    largest = max(values.max(initial=0), -values.min(initial=0))
    return stored if np.isfinite(stored).all() and not 0 < largest < smallest else None


def is_operation(layer: Layer, *operations: object) -> bool:
    """Whether `layer` is an elementwise layer, a reduction or an activation that does one of `operations`."""
    descriptor = layer.descriptor
    is_activation = isinstance(descriptor, L.ActivationDescriptor)
    done = getattr(descriptor, "function" if is_activation else "operation", None)
    return any(done is operation for operation in operations)


def is_product(layer: Layer) -> bool:
    """Whether `layer` multiplies or divides, or is a linear activation."""
    return is_operation(layer, _B.MULTIPLY, _B.DIVIDE, L.ActivationFunction.LINEAR)
