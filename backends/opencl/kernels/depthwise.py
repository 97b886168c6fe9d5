"""Convolves each channel with a window of its own.

a work-item: one vector of channels, for a strip of neighbouring output pixels
    for tap_y, for input column under the strip:
        load it once, and add it times a tap to the sum of each pixel whose window holds it
"""

import attrs

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.convolution import Convolution, Operands, WindowAxis
from netwright.backends.opencl.kernels.tiles import each_row
from netwright.backends.opencl.language import Kernel, vector_type
from netwright.backends.opencl.results import Destination, Result

_MOST_UNROLLED_TAPS = 7
_ONE_ROW = WindowAxis(size=1, count=1, taps=1, stride=1, dilation=1, before=0)


def depthwise(shape: Convolution, operands: Operands, destination: Destination, tuning: Tuning) -> Kernel:
    """Write the kernel for a convolution with a depth of 1, and one or two spatial axes.

    It is fastest if the weights of neighbouring output channels are adjacent.
    """
    if len(shape.axes) == 1:
        shape = attrs.evolve(shape, axes=(_ONE_ROW, *shape.axes))
        operands = attrs.evolve(operands, input=operands.input.reshaped((shape.batch, 1, *operands.input.shape[1:])))
        destination = destination.reshaped((*shape.pixels, destination.shape[-1]))
    kernel, (down, across), channels = Kernel("depthwise", tuning), shape.axes, shape.groups * shape.columns
    # Each channel is repeated for its multiplier, with nothing moved.
    repeated = operands.input.reshaped((*operands.input.shape, 1)).broadcast_to((*operands.input.shape, shape.columns))
    input = kernel.reads(repeated.reshaped((*operands.input.shape[:-1], channels)))
    weights = kernel.reads(operands.weights.reshaped((channels, *shape.taps)).transposed((1, 2, 0)))
    bias, result = operands.bias and kernel.reads(operands.bias), Result(kernel, destination)

    is_gpu, width = not tuning.is_cpu, kernel.width(channels)
    strips = -(-across.count // (4 if is_gpu else 8))
    pixels, kind = -(-across.count // strips), vector_type(width)
    unrolled = across.taps if across.taps <= _MOST_UNROLLED_TAPS else 1
    furthest = (strips - 1) * pixels * across.stride + (across.taps - unrolled) * across.dilation - across.before

    image, y, strip, channel = kernel.grid(shape.batch, down.count, strips, channels, last_step=width)
    start, sums = kernel.let("int", f"{strip} * {pixels}", "start"), [kernel.fresh("sum") for _ in range(pixels)]
    kernel.line(*(f"{kind} {each} = 0.0f;" for each in sums))
    kernel.line(*["#pragma unroll 1"] * (not is_gpu))
    with kernel.loop(down.taps) as tap_y, kernel.loop(across.taps, step=unrolled) as tap_x:
        row = kernel.let("int", down.place(y, tap_y), "row")
        left = kernel.let("int", across.place(start, tap_x), "left")
        factors = [kernel.let(kind, weights.load([tap_y, f"{tap_x} + {n}", channel], width)) for n in range(unrolled)]
        terms = [
            (pixel * across.stride + tap * across.dilation, total, factor)
            for pixel, total in enumerate(sums)
            for tap, factor in enumerate(factors)
        ]
        with kernel.block(f"if ({' && '.join(down.inside(row)) or 1})"):
            seen: dict[int, str] = {}
            for offset, total, factor in sorted(terms):
                if offset not in seen:
                    value = input.load([image, row, f"{left} + {offset}", channel], width)
                    if offset < across.before or furthest + offset >= across.size:
                        value = f"(uint)({left} + {offset}) < {across.size}u ? {value} : ({kind})(0.0f)"
                    seen[offset] = kernel.let(kind, value)
                kernel.line(f"{total} += {seen[offset]} * {factor};")
        with kernel.block("else"):  # a row of padding is NaN under a weight that is not finite
            padding = kernel.let(kind, " + ".join(f"0.0f * {factor}" for factor in factors))
            kernel.line(*(f"{total} += {padding};" for total in sums))

    added = f" + {kernel.let(kind, bias.load([channel], width), 'bias')}" if bias else ""
    each_pixel = each_row(kernel, kind, [[total] for total in sums], unroll=is_gpu)
    with each_pixel as (pixel, (total,)), kernel.block(f"if ({start} + {pixel} < {across.count})"):
        result.store([image, y, f"{start} + {pixel}", channel], f"({total}{added})", width)
    return kernel
