"""Recognizes activation functions that were exported as their formulas.

Each is a product with one gate: Gelu is `0.5 x (1 + erf(x / sqrt(2)))` or its tanh form, Swish is `x sigmoid(a x)`,
HardSigmoid is `clip(x / 6 + b, 0, 1)`, and HardSwish is `x` times that, with `b = 0.5`.
"""

import math

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Patch, Proposal, rule
from netwright.strategies.rules.formulas import Formula, is_operation, is_product

_F = L.ActivationFunction
_GATES = (L.UnaryOperation.ERF, _F.TANH, _F.SIGMOID, _F.HARD_SIGMOID, _F.BOUNDED_RELU)
_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


@rule(L.ElementwiseBinaryDescriptor, L.ActivationDescriptor)
def recognize_activation(layer: Layer) -> Proposal:
    """The formula of Gelu, Swish, HardSwish or HardSigmoid becomes one Activation layer."""
    if not is_product(layer) or not layer.output.info.data_type.is_float:
        return "it is not a floating-point product"
    whole = Formula(layer.output)
    for gate in whole.tensors:
        if not (is_operation(gate.layer, *_GATES) and gate.sole_consumer):
            continue
        argument = gate.layer.source()
        for inner in _formulas_of(argument):
            if len(inner.tensors) != 1 or (x := inner.tensors[0]).info.rank != layer.output.info.rank:
                continue
            if descriptor := _matching_activation(whole, gate, inner, x):
                patch = Patch(*whole.layers, gate.layer, *inner.layers)
                return patch.replace(layer.output, L.apply(descriptor, patch.tap(x)))
    return "it is not the formula of an activation function"


def _formulas_of(argument: OutputSlot) -> list[Formula]:
    """The ways to read a gate's argument: multiplied out, if only the gate reads it, and then as one tensor."""
    return [*([Formula(argument)] if argument.sole_consumer else []), Formula(argument, opaque=True)]


def _matching_activation(
    whole: Formula, gate: OutputSlot, inner: Formula, x: OutputSlot
) -> L.ActivationDescriptor | None:
    """The activation of `x` that `whole` computes, if any. `inner` is the argument of its factor `gate`."""
    once, gated = [(x, 1.0)], [(x, 1.0), (gate, 1.0)]
    is_gelu = whole.equals((0.5, once), (0.5, gated))
    descriptor = gate.layer.descriptor
    if not isinstance(descriptor, L.ActivationDescriptor):
        return L.ActivationDescriptor(function=_F.GELU) if is_gelu and inner.equals((0.5**0.5, once)) else None
    if descriptor.function is _F.TANH:
        is_gelu = is_gelu and descriptor.alpha == descriptor.beta == 1
        fits = is_gelu and inner.equals((_TANH_SCALE, once), (_TANH_SCALE * _TANH_CUBIC, once * 3))
        return L.ActivationDescriptor(function=_F.GELU_TANH) if fits else None
    if (line := inner.coefficients(once, [])) is None:
        return None
    slope, offset = line
    if descriptor.function is _F.SIGMOID:
        fits = not offset and whole.equals((1, gated))
        return L.ActivationDescriptor(function=_F.SWISH, alpha=slope) if fits else None
    # What remains is `height * clip(slope * x + offset, 0, 1)`.
    if descriptor.function is _F.HARD_SIGMOID:
        height, slope, offset = 1.0, descriptor.alpha * slope, descriptor.alpha * offset + descriptor.beta
    elif descriptor.alpha == 0 and 0 < descriptor.beta < math.inf:
        height, slope, offset = descriptor.beta, slope / descriptor.beta, offset / descriptor.beta
    else:
        return None
    # Other lines stay: dividing their terms before they are added could lose digits, or an exact quotient.
    if not (whole.is_close(slope, 1 / 6) and 0 <= offset <= 1):
        return None
    if whole.equals((1 / height, gated)) and whole.is_close(offset, 0.5):
        return L.ActivationDescriptor(function=_F.HARD_SWISH)
    if whole.equals((1 / height, [(gate, 1)])):
        return L.ActivationDescriptor(function=_F.HARD_SIGMOID, alpha=slope, beta=offset)
    return None
