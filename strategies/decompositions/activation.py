"""Builds activations from simpler functions. In the tables, `a` and `b` are `alpha` and `beta`."""

import math
from collections.abc import Callable

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.strategies.decompositions.helpers import clipped, in_floats, is_quantized, scaled
from netwright.strategies.decompositions.registry import Results, decomposes

_F = L.ActivationFunction
_Formula = Callable[[OutputSlot, float, float], OutputSlot | None]

_FROM_A_RELATIVE: dict[L.ActivationFunction, _Formula] = {
    _F.TANH: lambda x, a, b: None if a == b == 1 else scaled(L.tanh(scaled(x, b)), a),
    _F.ELU: lambda x, a, b: None if a == 1 else L.relu(x) + L.elu(L.minimum(x, 0)) * a,
    _F.SELU: lambda x, a, b: L.elu(x, a) * b,
    _F.CELU: lambda x, a, b: scaled(L.elu(scaled(x, 1 / a)), a) if a > 0 else None,
    _F.HARD_SWISH: lambda x, a, b: x * L.hard_sigmoid(x, 1 / 6, 0.5),
}
_FORMULAS: dict[L.ActivationFunction, _Formula] = {
    _F.LEAKY_RELU: lambda x, a, b: L.relu(x) + L.minimum(x, 0) * a,
    _F.THRESHOLDED_RELU: lambda x, a, b: L.where(x > a, x, 0),
    _F.SOFT_RELU: lambda x, a, b: L.relu(x) + L.log1p(L.exp(-abs(x))),
    _F.LINEAR: lambda x, a, b: scaled(x, a) + b,
    _F.SIGMOID: lambda x, a, b: 1 / (1 + L.exp(-x)),
    _F.HARD_SIGMOID: lambda x, a, b: L.bounded_relu(x * a + b, 0, 1),
    _F.SOFTSIGN: lambda x, a, b: x / (1 + abs(x)),
    _F.ELU: lambda x, a, b: L.relu(x) + scaled(L.expm1(L.minimum(x, 0)), a),
    _F.CELU: lambda x, a, b: L.relu(x) + L.minimum(L.expm1(x / a) * a, 0),
    _F.SWISH: lambda x, a, b: x * L.sigmoid(scaled(x, a)),
    _F.MISH: lambda x, a, b: x * L.tanh(L.soft_relu(x)),
    _F.GELU: lambda x, a, b: x * ((L.erf(x / math.sqrt(2)) + 1) * 0.5),
    _F.GELU_TANH: lambda x, a, b: x * L.sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi)),
}


@decomposes(L.ActivationDescriptor)
def clamp_by_extremes(descriptor: L.ActivationDescriptor, x: OutputSlot) -> Results | None:
    """Clamp with Maximum and Minimum, leaving out a bound that the type cannot pass."""
    if descriptor.bounds is None or is_quantized(x):
        return None
    low, high = descriptor.bounds
    if x.info.data_type.is_integer:
        least, most = x.info.data_type.integer_range
        low, high = (int(min(max(bound, least), most)) for bound in (low, high))
        low, high = -math.inf if low == least else low, math.inf if high == most else high
    return clipped(x, low, high)


@decomposes(L.ActivationDescriptor)
@in_floats
def activation_from_a_relative(descriptor: L.ActivationDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Build an activation from a closely related one, such as Selu from Elu."""
    formula = _FROM_A_RELATIVE.get(descriptor.function)
    return formula and formula(x, descriptor.alpha, descriptor.beta)


@decomposes(L.ActivationDescriptor)
@in_floats
def activation_by_its_formula(descriptor: L.ActivationDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Spell an activation's definition out."""
    formula = _FORMULAS.get(descriptor.function)
    return formula and formula(x, descriptor.alpha, descriptor.beta)
