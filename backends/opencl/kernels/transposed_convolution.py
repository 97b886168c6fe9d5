"""Computes a transposed convolution over any number of spatial axes, with channels last.

Output positions that lie a stride apart meet the same taps. They make a phase, which is an ordinary convolution.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import attrs
import numpy as np

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.tiles import Panels, Product, packed_right, tiled_product
from netwright.backends.opencl.language import Kernel, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View
from netwright.core import Array


@attrs.frozen
class Axis:
    """One spatial axis. Input position `i` and tap `k` add to output position `i * stride + k * dilation - before`."""

    size: int
    count: int
    """The output's size."""
    taps: int
    stride: int
    dilation: int
    before: int

    @property
    def period(self) -> int:
        """The distance between the taps of one phase."""
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def places(self) -> int:
        """The most output positions in a phase."""
        return -(-self.count // self.stride)

    def phases(self) -> list["Phases"]:
        """Group the phases by their number of taps, which gives at most three runs.

        A phase below `period` starts with the tap of its own number, and the others have none.
        """
        counts = [len(range(phase, self.taps, self.period)) * (phase < self.period) for phase in range(self.stride)]
        runs = itertools.groupby(range(self.stride), counts.__getitem__)
        return [Phases(self, tuple(numbers), taps) for taps, numbers in runs]


@attrs.frozen
class Phases:
    """Consecutive phases of an axis that have equally many taps."""

    axis: Axis
    numbers: tuple[int, ...]
    taps: int

    def output(self, phase: str, place: str) -> str:
        """The expression for the output position at a `place` of a phase. It may lie past the end."""
        return f"{place} * {self.axis.stride} + {self._shift(phase)} % {self.axis.stride}"

    def input(self, phase: str, place: str, tap: str) -> str:
        """The expression for the input position that a tap reads there. It may lie outside, unless `stays_inside`."""
        axis = self.axis
        return f"{place} + {axis.before} - {self._shift(phase)} / {axis.stride} - {tap} * {self._step}"

    @property
    def stays_inside(self) -> bool:
        """Whether every tap of these phases reads inside the input."""
        axis = self.axis
        lags = [(number * axis.dilation - axis.before) // axis.stride for number in self.numbers]
        return max(lags) + (self.taps - 1) * self._step <= 0 and axis.places - min(lags) <= axis.size

    @property
    def _step(self) -> int:
        return self.axis.period * self.axis.dilation // self.axis.stride

    def _shift(self, phase: str) -> str:
        """Where input position 0 adds with the first tap, plus `before` strides so that it is not negative."""
        axis, number = self.axis, f"({phase} + {self.numbers[0]})"
        margin = axis.before * (axis.stride - 1)
        return f"({number} % {axis.period} * {axis.dilation} + {number} / {axis.period} + {margin})"


@attrs.frozen
class PhasePacking:
    """Packs the taps that some phases meet, from weights with channels last."""

    phases: tuple[Phases, ...]
    groups: int
    panels: Panels

    @staticmethod
    def of(phases: tuple[Phases, ...], groups: int, product: Product, tuning: Tuning) -> "PhasePacking":
        """The packing for the `product` that `phase_product` gave."""
        end = 2 + 2 * len(phases)  # of [group, output, phase, tap, phase, tap, ..., input]
        order = 0, *range(2, end, 2), 1, *range(3, end, 2), end
        return PhasePacking(phases, groups, Panels.of(product, tuning, order))

    def __call__(self, weights: Array) -> Array:
        weights = weights.reshape(self.groups, -1, *weights.shape[1:])
        for index, each in reversed(list(enumerate(self.phases, 2))):
            weights = weights.take(np.add.outer(each.numbers, np.arange(each.taps) * each.axis.period), index)
        return self.panels(weights)


def phase_product(input: View, destination: Destination, phases: Sequence[Phases], groups: int) -> Product:
    """Size the matrix product for some phases of each axis.

    A batch is a group's phase, and a row is a place in it. The depth is 0 if the phases have no taps.
    """
    taps = math.prod(each.taps for each in phases)
    return Product(
        batches=groups * math.prod(len(each.numbers) for each in phases),
        rows=input.shape[0] * math.prod(each.axis.places for each in phases),
        columns=destination.shape[-1] // groups,
        depth=input.shape[-1] // groups if taps else 0,
        taps=taps or 1,
    )


def tiled_phases(
    input: View,
    packed: View,
    bias: View | None,
    destination: Destination,
    phases: Sequence[Phases],
    groups: int,
    tuning: Tuning,
) -> Kernel:
    """Write the kernel for some phases of each axis, as a product in tiles.

    `packed` is what `PhasePacking` made. It must be finite, since it meets zeros beyond the image's edge.
    """
    kernel, product = Kernel("transposed", tuning), phase_product(input, destination, phases, groups)
    source, store = kernel.reads(input), _store(kernel, bias, destination, groups)

    def located(batch: str, row: str) -> tuple[str, str, list[tuple[Phases, str, str]]]:
        group, *numbers = kernel.unravel(batch, (groups, *(len(each.numbers) for each in phases)))
        image, *places = kernel.unravel(row, (input.shape[0], *(each.axis.places for each in phases)))
        return group, image, list(zip(phases, numbers, places, strict=True))

    def left(batch: str, row: str, tap: str) -> Callable[[str], str]:
        (group, image, axes), taps = located(batch, row), kernel.unravel(tap, [each.taps for each in phases])
        at, checks = [], []
        for (each, number, place), step in zip(axes, taps, strict=True):
            wanted = kernel.let("int", each.input(number, place, step))
            check = f"((uint){wanted} < {each.axis.size})"
            at.append(wanted if each.stays_inside else kernel.let("int", f"{check} ? {wanted} : 0"))
            checks += [check] * (not each.stays_inside)
        # A mask, because a conditional would become a branch in the innermost loop.
        mask = kernel.let("int", f"-({' & '.join(checks) or 1})", "mask")
        return lambda k: f"as_float(as_int({source.load([image, *at, f'{group} * {product.depth} + {k}'])}) & {mask})"

    def store_row(batch: str, row: str, column: str, value: str, width: int) -> None:
        group, image, axes = located(batch, row)
        at = [kernel.let("int", each.output(number, place)) for each, number, place in axes]
        checks = [f"{place} < {each.axis.count}" for place, each in zip(at, phases, strict=True)]
        with kernel.block(f"if ({' && '.join(checks)})"):
            store([image, *at, group, column], value, width)

    tiled_product(kernel, product, left, packed_right(kernel, product, packed), store_row)
    return kernel


def gathered_taps(
    input: View,
    weights: View,
    bias: View | None,
    destination: Destination,
    axes: Sequence[Axis],
    groups: int,
    tuning: Tuning,
) -> Kernel:
    """Write the kernel in which each work-item sums what reaches some channels of one position.

    `weights` are [*taps, input, output].
    """
    kernel, (*_, depth, outputs) = Kernel("transposed_direct", tuning), weights.shape
    is_depthwise = groups == outputs and depth == 1
    parts = 1 if is_depthwise else groups  # depthwise channels lie side by side, as those of a single group do
    source, store = kernel.reads(input), _store(kernel, bias, destination, parts)
    factors = kernel.reads(weights.reshaped((*weights.shape[:-1], parts, outputs // parts)))
    width, total = kernel.width(outputs // parts), kernel.fresh("total")
    indices = kernel.grid(*destination.shape[:-1], parts, outputs // parts, last_step=width)
    image, *places, group, column = indices
    kernel.line(f"{vector_type(width)} {total} = 0.0f;")
    with ExitStack() as blocks:
        taps, at = [], []
        for axis, place in zip(axes, places, strict=True):
            reach, stride = kernel.let("int", f"{place} + {axis.before}"), axis.stride
            first, step = (f"{reach} % {stride}", stride) if axis.dilation == 1 else ("0", 1)
            taps.append(blocks.enter_context(kernel.loop(axis.taps, first, step)))
            distance = kernel.let("int", f"{reach} - {taps[-1]} * {axis.dilation}")
            at.append(kernel.let("int", f"{distance} / {stride}"))
            kernel.line(f"if ({distance} < 0 || {distance} % {stride} || {at[-1]} >= {axis.size}) continue;")
        k = blocks.enter_context(kernel.loop(depth))
        value = (
            source.load([image, *at, column], width)
            if is_depthwise
            else source.load([image, *at, f"{group} * {depth} + {k}"])
        )
        kernel.line(f"{total} += {value} * {factors.load([*taps, k, group, column], width)};")
    store(indices, total, width)
    return kernel


def _store(
    kernel: Kernel, bias: View | None, destination: Destination, groups: int
) -> Callable[[Sequence[str], str, int], None]:
    """Make the function that adds the bias and stores. Its last two indices are the group and the channel in it."""
    channels = groups, destination.shape[-1] // groups
    result = Result(kernel, destination.reshaped((*destination.shape[:-1], *channels)))
    addend = bias and kernel.reads(bias.reshaped(channels))
    return lambda at, value, width: result.store(
        at, f"{value} + {addend.load(at[-2:], width)}" if addend else value, width
    )
