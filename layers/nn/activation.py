"""Declares the activation functions. Arm NN's Abs, Sqrt and Square are ElementwiseUnary layers."""

import math
from enum import auto

import attrs

from netwright.core import Choice, Family, Operand, OutputSlot, Requantization, TensorInfo, Trait, layer_type, require
from netwright.layers.builders import apply, builder, builder_for
from netwright.layers.checks import broadcast_shapes, require_numeric, require_real, require_same_type
from netwright.layers.math.binary import maximum, minimum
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
    """A function of `activation`. One whose formula has no `alpha` or `beta` ignores it, and there it defaults to 0."""

    RELU = auto()
    """max(x, 0)"""
    BOUNDED_RELU = auto()
    """min(max(x, alpha), beta). By default alpha = 0 and beta = 6. Arm NN's A is `beta` and its B is `alpha`."""
    LEAKY_RELU = auto()
    """x if x > 0, else alpha * x. By default alpha = 0.01."""
    THRESHOLDED_RELU = auto()
    """x if x > alpha, else 0. By default alpha = 1."""
    SOFT_RELU = auto()
    """log(1 + exp(x)), also called softplus"""
    LINEAR = auto()
    """alpha * x + beta. By default alpha = 1 and beta = 0."""
    SIGMOID = auto()
    """1 / (1 + exp(-x))"""
    HARD_SIGMOID = auto()
    """clip(alpha * x + beta, 0, 1). By default alpha = 0.2 and beta = 0.5, as in ONNX."""
    TANH = auto()
    """alpha * tanh(beta * x). By default alpha = 1 and beta = 1."""
    SOFTSIGN = auto()
    """x / (1 + |x|)"""
    ELU = auto()
    """x if x > 0, else alpha * (exp(x) - 1). By default alpha = 1."""
    SELU = auto()
    """beta * elu(x, alpha). By default alpha = 1.6732632 and beta = 1.050701."""
    CELU = auto()
    """max(x, 0) + min(alpha * (exp(x / alpha) - 1), 0). By default alpha = 1."""
    SWISH = auto()
    """x * sigmoid(alpha * x), also called SiLU. By default alpha = 1."""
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
    """The default of `alpha` (index 0) or `beta` (1), which depends on the descriptor's function."""
    return attrs.Factory(lambda self: _DEFAULT_ALPHA_BETA.get(self.function, (0.0, 0.0))[index], takes_self=True)


@layer_type("Activation")
class ActivationDescriptor(RequantizingDescriptor):
    """One `ActivationFunction` of each element. That enum has each formula, and its default `alpha` and `beta`."""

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
    """Apply any `ActivationFunction` to each element.

    Args:
        input: A tensor, whose shape the output has.
        function: An `ActivationFunction`, such as "celu". That enum has each formula.
        alpha: The formula's first parameter. By default it is 0 for "bounded_relu", 0.01 for "leaky_relu", 0.2 for
            "hard_sigmoid", 1.6732632 for "selu", and 1 for "thresholded_relu", "linear", "tanh", "elu", "celu" and
            "swish". The other functions have none.
        beta: Its second parameter. By default it is 6 for "bounded_relu", 0 for "linear", 0.5 for "hard_sigmoid", 1 for
            "tanh" and 1.050701 for "selu". The other functions have none.
    """
    given = {key: value for key, value in (("alpha", alpha), ("beta", beta)) if value is not None}
    descriptor = ActivationDescriptor(function=ActivationFunction(function), requantize=requantize, **given)
    return apply(descriptor, input, name=name)


def _plain(
    kind: ActivationFunction, input: Operand, *, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    return apply(ActivationDescriptor(function=kind, requantize=requantize), input, name=name)


relu = builder_for(_F.RELU, "relu", _plain, "Compute `max(x, 0)` of each element.")
relu6 = builder_for(_F.BOUNDED_RELU, "relu6", _plain, "Clip each element to the range from 0 to 6.")
soft_relu = builder_for(_F.SOFT_RELU, "soft_relu", _plain, "Compute `log(1 + exp(x))`, also called softplus.")
sigmoid = builder_for(_F.SIGMOID, "sigmoid", _plain, "Compute `1 / (1 + exp(-x))` of each element.")
tanh = builder_for(_F.TANH, "tanh", _plain, "Take the hyperbolic tangent of each element.")
softsign = builder_for(_F.SOFTSIGN, "softsign", _plain, "Compute `x / (1 + |x|)` of each element.")
selu = builder_for(_F.SELU, "selu", _plain, "Apply the scaled ELU: about `1.0507 * elu(x, alpha=1.6733)`.")
swish = builder_for(_F.SWISH, "swish", _plain, "Compute `x * sigmoid(x)`, also called SiLU.")
hard_swish = builder_for(_F.HARD_SWISH, "hard_swish", _plain, "Compute `x * clip(x + 3, 0, 6) / 6` of each element.")
mish = builder_for(_F.MISH, "mish", _plain, "Compute `x * tanh(log(1 + exp(x)))` of each element.")


@builder
def bounded_relu(
    input: Operand,
    lower: float = 0.0,
    upper: float = 6.0,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Clip each element to a range.

    Args:
        input: A tensor of numbers.
        lower, upper: The ends of the range. Either may be infinite.
    """
    return activation(input, _F.BOUNDED_RELU, lower, upper, requantize=requantize, name=name)


@builder
def leaky_relu(
    input: Operand, alpha: float = 0.01, *, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    """Compute `x if x > 0 else alpha * x` of each element.

    Args:
        input: A floating-point or quantized tensor.
        alpha: The slope below 0.
    """
    return activation(input, _F.LEAKY_RELU, alpha, requantize=requantize, name=name)


@builder
def elu(
    input: Operand, alpha: float = 1.0, *, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    """Compute `x if x > 0 else alpha * (exp(x) - 1)` of each element.

    Args:
        input: A floating-point or quantized tensor.
        alpha: Very negative elements approach `-alpha`.
    """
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
    """Compute `clip(alpha * x + beta, 0, 1)` of each element.

    Args:
        input: A floating-point or quantized tensor.
        alpha: The slope. The default is ONNX's; PyTorch's is 1 / 6.
        beta: The value at 0.
    """
    return activation(input, _F.HARD_SIGMOID, alpha, beta, requantize=requantize, name=name)


@builder
def gelu(
    input: Operand,
    *,
    approximate: bool = False,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Apply the Gaussian error linear unit, `x * (1 + erf(x / sqrt(2))) / 2`, to each element.

    Args:
        input: A floating-point or quantized tensor.
        approximate: Use the form with tanh instead, as PyTorch's `approximate="tanh"` does.
    """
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
    """Apply a leaky ReLU whose slopes are a tensor: `x if x >= 0 else alpha * x`.

    Args:
        input: A tensor of numbers.
        alpha: The slopes, which broadcast as in NumPy. One for each channel is [C] for NHWC, and [C, 1, 1] for NCHW.
    """
    return apply(PreluDescriptor(requantize=requantize), input, alpha, name=name)
