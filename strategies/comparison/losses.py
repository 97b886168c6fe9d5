"""Measures what quantization costs one tensor, and tells a usual loss from one that needs a look."""

from collections.abc import Iterable

import attrs
import numpy as np

from netwright.backends.reference.nn.activation import activated
from netwright.core import Array, Layer, OutputSlot, TensorInfo
from netwright.layers import (
    ActivationDescriptor,
    DequantizeDescriptor,
    DequantizePackedDescriptor,
    ReinterpretDescriptor,
)
from netwright.strategies.comparison.result import FAR_OFF, QuantizationLoss
from netwright.strategies.comparison.values import Value

# The relative error that a layer may add. Most layers of an int8 network add 1% to 5%.
_OWN_LIMIT = 0.15
# A few values may all lie near zero by chance, which does not show that their scale is too coarse.
_ENOUGH_VALUES = 32


@attrs.frozen
class Measurement:
    """A tensor's loss, with what is needed to judge it."""

    loss: QuantizationLoss
    expected: Value
    """The float values, clipped where that makes no difference."""
    storage_fault: str | None
    """Why the tensor's own scale loses too much, whatever computes it."""

    def symptom(self, tolerance: float, *, inputs_are_sound: bool) -> str | None:
        """Describe a loss that is too large. A layer is not blamed for what the scales of its inputs lost."""
        loss = self.loss
        if self.storage_fault or not inputs_are_sound or not _exceeds(loss.own, loss.own_steps, _OWN_LIMIT + tolerance):
            return self.storage_fault
        return f"has an own error of {_in_words(loss.own, loss.own_steps)}"

    def output_symptom(self, tolerance: float) -> str | None:
        """Describe the error that has built up, if it is too large for an output."""
        loss = self.loss
        if not _exceeds(loss.total, loss.total_steps, FAR_OFF + tolerance):
            return None
        return f"is an output with a total error of {_in_words(loss.total, loss.total_steps)}"


def is_quantized(layers: Iterable[Layer]) -> bool:
    """Tell whether any of some layers reads or writes quantized values."""
    return any(
        isinstance(layer.descriptor, DequantizePackedDescriptor)
        or any(slot.info.quantization for slot in (*layer.connected_sources, *layer.outputs))
        for layer in layers
    )


def measure(
    original: OutputSlot, tensor: OutputSlot, expected: Value, own: Value, found: Value, tolerance: float
) -> Measurement:
    """Measure a quantized network's `tensor` against the float network's `original`, whose value is `expected`."""
    wanted = expected.real.astype(np.float64)
    stored = tensor.layer.connected_sources[0] if isinstance(tensor.layer.descriptor, DequantizeDescriptor) else tensor
    quantization = stored.info.quantization
    scales: Array | None = None
    clipped, fault = 0.0, None
    if quantization:
        scales, zero_points = (each.astype(np.float64) for each in quantization.arrays(wanted.ndim))
        low, high = ((end - zero_points) * scales for end in stored.info.data_type.integer_range)
        held = np.clip(wanted, low, high)
        wanted = np.where(
            _saturates(_next_activation(original) or _next_activation(tensor), wanted, held), held, wanted
        )
        clipped = float(np.mean(np.abs(wanted - held) > scales))
        limit = _OWN_LIMIT + tolerance
        if clipped and (share := _relative(wanted, held)) > limit:
            fault = (
                f"is clipped in {100 * clipped:.3g}% of its values, an error of {share:.0%}: they run from "
                f"{wanted.min():.3g} to {wanted.max():.3g}, and it holds {low.min():.3g} to {high.max():.3g}"
            )
        elif wanted.size >= _ENOUGH_VALUES and (share := _relative(held, np.rint(held / scales) * scales)) > limit:
            fault = f"has too coarse a scale: rounding to steps of {scales.max():.3g} is an error of {share:.0%}"

    def steps(value: Value) -> float | None:
        return None if scales is None else _rms(_errors(wanted, value.real) / scales)

    loss = QuantizationLoss(
        step=None if scales is None else float(scales.max()),
        own=_relative(wanted, own.real),
        total=_relative(wanted, found.real),
        own_steps=steps(own),
        total_steps=steps(found),
        clipped=clipped,
    )
    return Measurement(loss, Value(wanted, TensorInfo(wanted.shape, "float64")), fault)


def _next_activation(tensor: OutputSlot) -> ActivationDescriptor | None:
    """Find the activation that alone reads a tensor, perhaps after it is dequantized."""
    while len(tensor.consumers) == 1:
        (reader,) = tensor.consumers
        if isinstance(descriptor := reader.layer.descriptor, ActivationDescriptor):
            return descriptor
        if not isinstance(descriptor, DequantizeDescriptor | ReinterpretDescriptor):
            break
        tensor = reader.layer.output
    return None


def _saturates(activation: ActivationDescriptor | None, values: Array, held: Array) -> Array:
    """Tell where an activation gives the same for `values` as for `held`, within an 8-bit step of its results."""
    if activation is None:
        return np.zeros(values.shape, bool)
    with np.errstate(all="ignore"):
        results = activated(activation, values)
        return np.asarray(np.abs(results - activated(activation, held)) <= np.abs(results).max() / 255)


def _errors(wanted: Array, found: Array) -> Array:
    """Subtract, so that equal infinities and two NaNs agree, and any other NaN is infinitely wrong."""
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(found.astype(np.float64) - wanted), nan=np.inf, posinf=np.inf)
    return np.where((wanted == found) | (np.isnan(wanted) & np.isnan(found)), 0, errors)


def _rms(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean(np.square(values))))


def _relative(wanted: Array, found: Array) -> float:
    error, size = _rms(_errors(wanted, found)), _rms(np.where(np.isfinite(wanted), wanted, 0))
    return error / size if size else np.inf if error else 0.0


def _exceeds(share: float, steps: float | None, limit: float) -> bool:
    """Compare an error with a limit. No layer can do much better than half a step, however small its values are."""
    return share > limit and (steps is None or steps > 0.5)


def _in_words(share: float, steps: float | None) -> str:
    return f"{share:.0%}" + ("" if steps is None else f", or {steps:.3g} steps")
