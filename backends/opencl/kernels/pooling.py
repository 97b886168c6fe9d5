"""Pooling over any number of spatial axes."""

import math
from contextlib import ExitStack

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.teams import Team, team_size
from netwright.backends.opencl.language import Kernel, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View
from netwright.layers import PoolingAlgorithm, PoolingDescriptor


def pooling(input: View, destination: Destination, layer: PoolingDescriptor, tuning: Tuning) -> Kernel:
    """Channels are last. The loops visit only the taps that see data."""
    kernel, sizes = Kernel("pooling", tuning), input.shape[1:-1]
    source, result, width = kernel.reads(input), Result(kernel, destination), kernel.width(input.shape[-1])
    members = team_size(kernel, -(-destination.output.size // width), math.prod(layer.window), width)
    team = Team(kernel, destination.shape, width, members, is_adjacent=False)
    image, *places, channel = team.indices

    corners, seen, padded = [], [], []
    geometry = zip(places, sizes, layer.window, layer.strides, layer.dilations, strict=True)
    for (place, size, taps, stride, step), (before, after) in zip(
        geometry, layer.pads(sizes, layer.window), strict=True
    ):
        start = kernel.let("int", f"{place} * {stride} - {before}")
        first, stop, end = (
            f"min((max({limit} - {start}, 0) + {step - 1}) / {step}, {taps})" for limit in (0, size, size + after)
        )
        corners.append(kernel.let("int", f"{start} + {first} * {step}"))
        seen.append(kernel.let("int", f"{stop} - {first}"))
        padded.append(end)

    is_max, is_l2 = layer.algorithm is PoolingAlgorithm.MAX, layer.algorithm is PoolingAlgorithm.L2
    combine = _larger if is_max else "{} + {}".format
    kind, share, count = vector_type(width), kernel.fresh("share"), kernel.let("int", " * ".join(seen))
    kernel.line(f"{kind} {share} = {'-INFINITY' if is_max else '0.0f'};")
    with ExitStack() as loops:
        if team.size == 1:
            offsets = [loops.enter_context(kernel.loop(each)) for each in seen]
        else:
            flat = loops.enter_context(kernel.loop(count, team.member, team.size))
            offsets = [" / ".join([flat, *seen[axis + 1 :]]) + f" % {each}" for axis, each in enumerate(seen)]
        at = [
            kernel.let("int", "{} + {} * {}".format(*each))
            for each in zip(corners, offsets, layer.dilations, strict=True)
        ]
        value = kernel.let(kind, source.load([image, *at, channel], width))
        kernel.line(f"{share} = {combine(share, f'{value} * {value}' if is_l2 else value)};")

    with team.combined(share, combine) as total:
        mean = f"{total} / ({' * '.join(f'(float){each}' for each in (padded if layer.count_padding else [count]))})"
        pooled = total if is_max else f"sqrt({mean})" if is_l2 else mean
        result.store(team.indices, f"{count} ? {pooled} : ({kind})0.0f", width)
    return kernel


def _larger(first: str, second: str) -> str:
    """OpenCL's `fmax` would drop a NaN."""
    return f"(({first} < {second}) | ({second} != {second})) ? {second} : {first}"
