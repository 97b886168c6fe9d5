"""Rescales each element by statistics that are given, or measured along its line or in its window."""

import math
from collections.abc import Collection, Sequence
from contextlib import ExitStack

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.lines import MAX, MIN, SUM, Lines, Step, Total
from netwright.backends.opencl.language import Kernel, Tensor, literal, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View, fewest_axes
from netwright.layers import NormalizationDescriptor


def softmax(input: View, destination: Destination, axis: int, beta: float, tuning: Tuning, *, log: bool) -> Kernel:
    """Write the kernel for `exp(beta * (x - best)) / their sum` along `axis`, or for its logarithm if `log`."""
    kernel = Kernel("log_softmax" if log else "softmax", tuning)
    lines = Lines(kernel, input, [axis])
    result, best = Result(kernel, lines.arranged(destination)), lines.fold(MIN if beta < 0 else MAX)

    def score(step: Step) -> str:
        return f"({step.value} - {best}) * {literal(beta)}"

    total = lines.fold(SUM, lambda step: f"exp({score(step)})")
    norm = lines.let(f"log({total})" if log else f"1.0f / {total}")
    with lines.each_step() as step:
        result.store(step.indices, f"{score(step)} - {norm}" if log else f"exp({score(step)}) * {norm}", lines.width)
    return kernel


def standardize(
    input: View,
    scale: View | None,
    bias: View | None,
    destination: Destination,
    tuning: Tuning,
    *,
    axes: Collection[int],
    epsilon: float,
    centered: bool = True,
) -> Kernel:
    """Write the kernel that brings each line to a mean square of 1, about its mean if `centered`.

    It then applies the scale and the bias. Every view has the input's shape.
    """
    kernel = Kernel("standardize", tuning)
    lines = Lines(kernel, input, axes)
    result, mean = Result(kernel, lines.arranged(destination)), "0.0f"
    affine = [(sign, kernel.reads(lines.arranged(view))) for sign, view in (("*", scale), ("+", bias)) if view]
    if centered:
        # Measured from one of its elements, a flat line has an exact mean, however far from 0.
        origin = lines.first()
        offset = lines.mean(lambda step: f"{step.value} - {origin}")
        mean = lines.let(f"{origin} + {offset}")
    variance = lines.mean(lambda step: lines.square(f"{step.value} - {mean}"))
    factor = lines.let(f"1.0f / sqrt({variance} + {literal(epsilon)})")
    with lines.each_step() as step:
        terms = "".join(f" {sign} {tensor.load(step.indices, lines.width)}" for sign, tensor in affine)
        result.store(step.indices, f"({step.value} - {mean}) * {factor}{terms}", lines.width)
    return kernel


def l2_normalize(input: View, destination: Destination, axis: int, epsilon: float, tuning: Tuning) -> Kernel:
    """Write the kernel for `x / max(length of the line, sqrt(epsilon))`."""
    kernel = Kernel("l2_normalize", tuning)
    lines = Lines(kernel, input, [axis])
    result, (unit, length) = Result(kernel, lines.arranged(destination)), lines.scaled_length()
    least = lines.let(f"{literal(math.sqrt(epsilon))} / {unit}")
    divisor = lines.let(f"{length} == 0.0f ? ({lines.kind})1.0f : ({MAX.template.format(length, least)})")
    with lines.each_step() as step:
        result.store(step.indices, f"{step.value} / {unit} / {divisor}", lines.width)
    return kernel


def batch_normalize(inputs: Sequence[View], destination: Destination, epsilon: float, tuning: Tuning) -> Kernel:
    """Write the kernel for `(x - mean) * gamma / sqrt(variance + epsilon) + beta`.

    `inputs` are the layer's five, all in the output's shape.
    """
    shape = fewest_axes(*inputs, destination.output, *destination.operands)
    kernel = Kernel("batch_normalize", tuning)
    result, width = Result(kernel, destination.reshaped(shape)), kernel.width(shape[-1])
    indices = kernel.grid(*shape, last_step=width)
    x, mean, variance, beta, gamma = (kernel.reads(view.reshaped(shape)).load(indices, width) for view in inputs)
    result.store(indices, f"({x} - {mean}) * ({gamma} / sqrt({variance} + {literal(epsilon)})) + {beta}", width)
    return kernel


def local_response(
    input: View, destination: Destination, axes: Collection[int], parameters: NormalizationDescriptor, tuning: Tuning
) -> Kernel:
    """Write the kernel for `x / (k + alpha * the sum of squares in a window over axes) ** beta`."""
    kernel, shape = Kernel("local_response", tuning), input.shape
    source, result, width = kernel.reads(input), Result(kernel, destination), kernel.width(shape[-1])
    indices, kind = kernel.grid(*shape, last_step=width), vector_type(width)
    if len(shape) - 1 in axes:
        # Each lane has a window of its own.
        places = [[*indices[:-1], f"{indices[-1]} + {n}"] for n in range(width)]
        sums = f"({kind})({', '.join(_window_squares(kernel, source, at, axes, parameters.size, 1) for at in places)})"
    else:
        sums = _window_squares(kernel, source, indices, axes, parameters.size, width)
    base = f"{literal(parameters.k)} + {literal(parameters.alpha)} * {sums}"
    result.store(indices, f"{source.load(indices, width)} / pow({base}, ({kind}){literal(parameters.beta)})", width)
    return kernel


def _window_squares(
    kernel: Kernel, source: Tensor, centre: Sequence[str], axes: Collection[int], size: int, width: int
) -> str:
    total, indices = Total(kernel, SUM, width, size ** len(axes)), list(centre)
    with ExitStack() as loops:
        for axis in axes:
            at, full = centre[axis], source.shape[axis]
            start, stop = f"max({at} - {(size - 1) // 2}, 0)", f"min({at} + {size // 2 + 1}, {full})"
            indices[axis] = loops.enter_context(kernel.loop(stop, start))
        value = kernel.let(vector_type(width), source.load(indices, width))
        total.add(f"{value} * {value}")
    return total.name
