"""Reduces each line to one value, or to the position of its extreme."""

from netwright import layers as L
from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.lines import MAX, MIN, PRODUCT, SUM, Fold, Lines, Step
from netwright.backends.opencl.language import Kernel, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View

_R = L.ReduceOperation
_FOLDS = {_R.SUM: SUM, _R.PRODUCT: PRODUCT, _R.MAX: MAX, _R.MIN: MIN}
_FIRST, _LAST = Fold("min({0}, {1})", "INT_MAX", "int"), Fold("max({0}, {1})", "-1", "int")


def reduce(input: View, destination: Destination, parameters: L.ReduceDescriptor, tuning: Tuning) -> Kernel:
    """Write the kernel of a Reduce."""
    kernel = Kernel("reduce", tuning)
    lines = Lines(kernel, input, parameters.reduced_axes(len(input.shape)))
    result, value = Result(kernel, destination.reshaped(lines.reduced_shape)), _reduced(lines, parameters.operation)
    with lines.once() as indices:
        result.store(indices, value, lines.count)
    return kernel


def _reduced(lines: Lines, operation: L.ReduceOperation) -> str:
    match operation:
        case _R.MEAN:
            return lines.mean()
        case _R.L2_NORM:
            return " * ".join(lines.scaled_length())
        case _R.LOG_SUM_EXP:
            # Subtracting the maximum avoids overflow; an infinite one would give NaN.
            peak = lines.fold(MAX)
            shift = lines.let(f"isfinite({peak}) ? {peak} : ({lines.kind})0.0f")
            total = lines.fold(SUM, lambda step: f"exp({step.value} - {shift})")
            return f"log({total}) + {shift}"
    return lines.fold(_FOLDS[operation])


def arg_min_max(input: View, output: View, parameters: L.ArgMinMaxDescriptor, tuning: Tuning) -> Kernel:
    """Write the kernel of an ArgMinMax.

    One pass finds the extreme, and another its position. A NaN beats every number.
    """
    kernel = Kernel("arg_min_max", tuning)
    lines = Lines(kernel, input, [parameters.axis % len(input.shape)])
    extreme = lines.fold(MAX if parameters.function is L.ArgMinMaxFunction.MAX else MIN)
    choice = _LAST if parameters.select_last else _FIRST

    def candidates(step: Step) -> str:
        none = f"({vector_type(lines.width, 'int')})({choice.identity})"
        return f"(({step.value} == {extreme}) | isnan({step.value})) ? {step.positions} : {none}"

    position, written = lines.fold(choice, candidates), kernel.writes(output.reshaped(lines.reduced_shape))
    with lines.once() as indices:
        written.store(indices, f"convert_{vector_type(lines.count, written.scalar)}({position})", lines.count)
    return kernel
