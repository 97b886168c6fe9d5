"""Activation functions. Arm NN's Abs, Sqrt and Square are ElementwiseUnary layers."""

import math
from enum import auto

import attrs

from netwright.core import Choice, Family, Operand, OutputSlot, Requantization, TensorInfo, Trait, layer_type, require
from netwright.layers.builders import apply, builder, named_builder
from netwright.layers.checks import broadcast_shapes, require_numeric, require_real, require_same_type
from netwright.layers.math.binary import maximum, minimum
from netwright.layers.math.unary import UnaryBuilder
from netwright.layers.requantization import RequantizingDescriptor

__all__ = [
    "ActivationDescriptor",
    "ActivationFunction",
    "PreluDescriptor",
    "activation",
    "bounded_relu",
    "elu",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "soft_relu",
    "softsign",
    "swish",
    "tanh",
]


class ActivationFunction(Choice):
    RELU = auto()
    """max(x, 0)"""
    BOUNDED_RELU = auto()
    """min(max(x, alpha), beta). Arm NN's A is `beta` and its B is `alpha`."""
    LEAKY_RELU = auto()
    """x if x > 0, else alpha * x"""
    THRESHOLDED_RELU = auto()
    """x if x > alpha, else 0"""
    SOFT_RELU = auto()
    """log(1 + exp(x)), also called softplus"""
    LINEAR = auto()
    """alpha * x + beta"""
    SIGMOID = auto()
    """1 / (1 + exp(-x))"""
    HARD_SIGMOID = auto()
    """clip(alpha * x + beta, 0, 1)"""
    TANH = auto()
    """alpha * tanh(beta * x)"""
    SOFTSIGN = auto()
    """x / (1 + |x|)"""
    ELU = auto()
    """x if x > 0, else alpha * (exp(x) - 1)"""
    SELU = auto()
    """beta * elu(x, alpha)"""
    CELU = auto()
    """max(x, 0) + min(alpha * (exp(x / alpha) - 1), 0)"""
    SWISH = auto()
    """x * sigmoid(alpha * x), also called SiLU"""
    HARD_SWISH = auto()
    """x * clip(x + 3, 0, 6) / 6"""
    MISH = auto()
    """x * tanh(soft_relu(x))"""
    GELU = auto()
    """x * (1 + erf(x / sqrt(2))) / 2"""
    GELU_TANH = auto()
    """x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2"""


_F = ActivationFunction
_TRAITS = Trait.ELEMENTWISE | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
_DEFAULT_ALPHA_BETA = {
    _F.BOUNDED_RELU: (0.0, 6.0),
    _F.LEAKY_RELU: (0.01, 0.0),
    _F.THRESHOLDED_RELU: (1.0, 0.0),
    _F.LINEAR: (1.0, 0.0),
    _F.HARD_SIGMOID: (0.2, 0.5),
    _F.TANH: (1.0, 1.0),
    _F.ELU: (1.0, 0.0),
    _F.SELU: (1.6732632423543772, 1.0507009873554805),
    _F.CELU: (1.0, 0.0),
    _F.SWISH: (1.0, 0.0),
}


def _usual(index: int) -> float:
    return attrs.Factory(lambda self: _DEFAULT_ALPHA_BETA.get(self.function, (0.0, 0.0))[index], takes_self=True)


@layer_type("Activation")
class ActivationDescriptor(RequantizingDescriptor):
    """One `ActivationFunction` of each element. `alpha` and `beta` default to the function's usual values."""

    family = Family.ACTIVATION
    function: ActivationFunction
    alpha: float = attrs.field(default=_usual(0))
    beta: float = attrs.field(default=_usual(1))

    @property
    def traits(self) -> Trait:
        return _TRAITS | Trait.DISCONTINUOUS if self.function is _F.THRESHOLDED_RELU else _TRAITS

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and the highest result, if the function does nothing but clamp."""
        return {_F.RELU: (0.0, math.inf), _F.BOUNDED_RELU: (self.alpha, self.beta)}.get(self.function)

    def default_name(self) -> str:
        return self.function.value

    def infer(self, input: TensorInfo) -> TensorInfo:
        (require_numeric if self.bounds else require_real)("input", input)
        return self.result(input.shape, input, keeps_range=self.bounds is not None)


@builder
def activation(
    input: Operand,
    function: ActivationFunction | str,
    alpha: float | None = None,
    beta: float | None = None,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Apply any `ActivationFunction`."""
    given = {key: value for key, value in (("alpha", alpha), ("beta", beta)) if value is not None}
    descriptor = ActivationDescriptor(function=ActivationFunction(function), requantize=requantize, **given)
    return apply(descriptor, input, name=name)


def _plain(function: ActivationFunction, doc: str, builder_name: str = "") -> UnaryBuilder:
    def build(input: Operand, *, requantize: Requantization | None = None, name: str | None = None) -> OutputSlot:
        return apply(ActivationDescriptor(function=function, requantize=requantize), input, name=name)

    return named_builder(builder_name or function.value, doc, build)


relu = _plain(_F.RELU, "max(x, 0).")
relu6 = _plain(_F.BOUNDED_RELU, "min(max(x, 0), 6).", "relu6")
soft_relu = _plain(_F.SOFT_RELU, "log(1 + exp(x)), also called softplus.")
sigmoid = _plain(_F.SIGMOID, "1 / (1 + exp(-x)).")
tanh = _plain(_F.TANH, "The hyperbolic tangent.")
softsign = _plain(_F.SOFTSIGN, "x / (1 + |x|).")
selu = _plain(_F.SELU, "The scaled exponential linear unit.")
swish = _plain(_F.SWISH, "x * sigmoid(x), also called SiLU.")
hard_swish = _plain(_F.HARD_SWISH, "x * clip(x + 3, 0, 6) / 6.")
mish = _plain(_F.MISH, "x * tanh(log(1 + exp(x))).")


@builder
def bounded_relu(
    input: Operand,
    lower: float = 0.0,
    upper: float = 6.0,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Clip to [lower, upper]; either may be infinite."""
    return activation(input, _F.BOUNDED_RELU, lower, upper, requantize=requantize, name=name)


@builder
def leaky_relu(
    input: Operand, alpha: float = 0.01, *, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    """x if x > 0, else alpha * x."""
    return activation(input, _F.LEAKY_RELU, alpha, requantize=requantize, name=name)


@builder
def elu(
    input: Operand, alpha: float = 1.0, *, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    """x if x > 0, else alpha * (exp(x) - 1)."""
    return activation(input, _F.ELU, alpha, requantize=requantize, name=name)


@builder
def hard_sigmoid(
    input: Operand,
    alpha: float = 0.2,
    beta: float = 0.5,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """clip(alpha * x + beta, 0, 1). The defaults are ONNX's; PyTorch's `alpha` is 1 / 6."""
    return activation(input, _F.HARD_SIGMOID, alpha, beta, requantize=requantize, name=name)


@builder
def gelu(
    input: Operand,
    *,
    approximate: bool = False,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """The Gaussian error linear unit: exact, or with `approximate` its tanh form."""
    require(isinstance(approximate, bool), f"`approximate` must be True or False, not {approximate!r:.80}")
    return activation(input, _F.GELU_TANH if approximate else _F.GELU, requantize=requantize, name=name)


@layer_type("Prelu")
class PreluDescriptor(RequantizingDescriptor):
    """x if x >= 0, else alpha * x, where `alpha` is a tensor. The two broadcast as in NumPy."""

    family = Family.ACTIVATION
    traits = _TRAITS

    def infer(self, input: TensorInfo, alpha: TensorInfo) -> TensorInfo:
        require_numeric("input", input)
        if not (input.quantization and alpha.quantization):
            require_same_type(input, alpha)
        return self.result(broadcast_shapes(input.shape, alpha.shape), input)

    def expand(self, input: OutputSlot, alpha: OutputSlot) -> OutputSlot | None:
        return None if self.requantize else maximum(input, 0) + minimum(input, 0) * alpha


@builder
def prelu(
    input: Operand, alpha: Operand, *, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    """A leaky ReLU whose slopes are a tensor, usually one for each channel."""
    return apply(PreluDescriptor(requantize=requantize), input, alpha, name=name)
