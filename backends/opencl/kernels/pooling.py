"""Pools over any number of spatial axes."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.lines import MAX, SUM, Lines, Total
from netwright.backends.opencl.language import Kernel, literal, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View
from netwright.layers import PoolingAlgorithm, PoolingDescriptor


def pooling(input: View, destination: Destination, layer: PoolingDescriptor, tuning: Tuning) -> Kernel:
    """Write the kernel in which a work-item pools one window of a vector of channels, which are last.

    The loops visit only the taps that see data.
    """
    kernel, sizes = Kernel("pooling", tuning), input.shape[1:-1]
    source, result, width = kernel.reads(input), Result(kernel, destination), kernel.width(input.shape[-1])
    indices = kernel.grid(*destination.shape, last_step=width)
    image, *places, channel = indices

    corners, seen, padded = [], [], []
    geometry = places, sizes, layer.window, layer.strides, layer.dilations, layer.pads(sizes, layer.window)
    for place, size, taps, stride, step, (before, after) in zip(*geometry, strict=True):
        start = kernel.let("int", f"{place} * {stride} - {before}")
        first, stop, end = (
            f"min((max({limit} - {start}, 0) + {step - 1}) / {step}, {taps})" for limit in (0, size, size + after)
        )
        corners.append(kernel.let("int", f"{start} + {first} * {step}"))
        seen.append(kernel.let("int", f"{stop} - {first}"))
        padded.append(end)

    fold = MAX if layer.algorithm is PoolingAlgorithm.MAX else SUM
    kind, count = vector_type(width), kernel.let("int", " * ".join(seen))
    total = Total(kernel, fold, width, math.prod(layer.window))
    with ExitStack() as loops:
        steps = zip(corners, seen, layer.dilations, strict=True)
        at = [f"{corner} + {loops.enter_context(kernel.loop(taps))} * {step}" for corner, taps, step in steps]
        value = kernel.let(kind, source.load([image, *at, channel], width))
        total.add(_term(layer.algorithm, value))
    divisor = " * ".join(f"(float){each}" for each in (padded if layer.count_padding else [count]))
    result.store(indices, f"{count} ? {_pooled(layer.algorithm, total.name, divisor)} : ({kind})0.0f", width)
    return kernel


def global_pooling(
    input: View, destination: Destination, axes: Sequence[int], algorithm: PoolingAlgorithm, tuning: Tuning
) -> Kernel:
    """Write the kernel for one window over the whole of `axes`. There are few results, so work-items share each."""
    kernel = Kernel("global_pooling", tuning)
    lines = Lines(kernel, input, axes)
    result = Result(kernel, destination.reshaped(lines.reduced_shape))
    total = lines.fold(MAX if algorithm is PoolingAlgorithm.MAX else SUM, lambda step: _term(algorithm, step.value))
    with lines.once() as indices:
        result.store(indices, _pooled(algorithm, total, literal(lines.length)), lines.count)
    return kernel


def _term(algorithm: PoolingAlgorithm, value: str) -> str:
    return f"{value} * {value}" if algorithm is PoolingAlgorithm.L2 else value


def _pooled(algorithm: PoolingAlgorithm, total: str, divisor: str) -> str:
    if algorithm is PoolingAlgorithm.MAX:
        return total
    return f"sqrt({total} / ({divisor}))" if algorithm is PoolingAlgorithm.L2 else f"{total} / ({divisor})"
