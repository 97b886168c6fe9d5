"""Depthwise convolution. A work-item computes a vector of channels for a few pixels of a row, which share loads."""

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.convolution import Convolution, Operands
from netwright.backends.opencl.language import Kernel, vector_type
from netwright.backends.opencl.results import Destination, Result

_MOST_UNROLLED_TAPS = 7


def depthwise(shape: Convolution, operands: Operands, destination: Destination, tuning: Tuning) -> Kernel:
    """The convolution has two spatial axes and a depth of 1. Weights are fastest with their outputs adjacent."""
    kernel, (down, across), channels = Kernel("depthwise", tuning), shape.sweeps, shape.groups * shape.columns
    # Each channel is repeated for its multiplier, with nothing moved.
    repeated = operands.input.reshaped((*operands.input.shape, 1)).broadcast_to((*operands.input.shape, shape.columns))
    input = kernel.reads(repeated.reshaped((*operands.input.shape[:-1], channels)))
    weights = kernel.reads(operands.weights.reshaped((channels, *shape.taps)).transposed((1, 2, 0)))
    bias, result = operands.bias and kernel.reads(operands.bias), Result(kernel, destination)
    width, pixels = kernel.width(channels), min(4, across.count)
    kind, unrolled = vector_type(width), across.taps if across.taps <= _MOST_UNROLLED_TAPS else 1

    image, y, strip, channel = kernel.grid(
        shape.batch, down.count, -(-across.count // pixels), channels, last_step=width
    )
    start, sums = kernel.let("int", f"{strip} * {pixels}", "start"), [kernel.fresh("sum") for _ in range(pixels)]
    kernel.line(*(f"{kind} {each} = 0.0f;" for each in sums))
    with kernel.loop(down.taps) as tap_y, kernel.loop(across.taps, step=unrolled) as tap_x:
        row, left = (
            kernel.let("int", down.place(y, tap_y), "row"),
            kernel.let("int", across.place(start, tap_x), "left"),
        )
        seen: dict[int, str] = {}
        for tap in range(unrolled):
            weight = kernel.let(kind, weights.load([tap_y, f"{tap_x} + {tap}", channel], width), "weight")
            for pixel, total in enumerate(sums):
                if (offset := pixel * across.stride + tap * across.dilation) not in seen:
                    place = kernel.let("int", f"{left} + {offset}", "place")
                    inside = " && ".join([*down.inside(row), f"(uint){place} < {across.size}u"])
                    value = input.load([image, row, place, channel], width)
                    seen[offset] = kernel.let(kind, f"{inside} ? {value} : ({kind})(0.0f)")
                kernel.line(f"{total} += {seen[offset]} * {weight};")
    added = f" + {kernel.let(kind, bias.load([channel], width), 'bias')}" if bias else ""
    for pixel, total in enumerate(sums):
        with kernel.block(f"if ({start} + {pixel} < {across.count})" if across.count % pixels else ""):
            result.store([image, y, f"{start} + {pixel}", channel], f"({total}{added})", width)
    return kernel
