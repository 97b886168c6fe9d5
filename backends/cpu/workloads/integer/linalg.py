"""Runs products of matrices of bytes that are both computed: BatchMatMul, and IntegerMatMul."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.integer.linalg import IntegerBatchProduct
from netwright.backends.cpu.kernels.integer.requantization import Encoding, Requantizer, fits_32_bits
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.passes.integer import BYTES
from netwright.backends.cpu.workloads.integer.base import Constants, Infos, IntegerWorkload, byte_refusal
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.weighted_sum import sum_scales
from netwright.core import Array, BaseDescriptor, Dim, Rounding, TensorInfo, require
from netwright.core.runtime.binding import Binding
from netwright.core.runtime.views import View, broadcast_strides, dense_strides
from netwright.layers.requantization import rounding_of

_LEAST_NAMED_DEPTH = 2**15
"""A depth that has a name is taken if sums of so many products fit."""


def batch_axes(left: View, right: View, output: View) -> tuple[tuple[Dim, Dim, Dim], ...]:
    """The `batch` of an `IntegerBatchProduct`."""
    batch = output.shape[: max(left.ndim, right.ndim) - 2]
    steps = (broadcast_strides(each, dense_strides(each), batch) for each in (left.shape[:-2], right.shape[:-2]))
    return tuple(zip(batch, *steps, strict=True))


def _sums_fit(depth: int, inputs: Infos, scales: Array, rounding: Rounding) -> bool:
    """Whether any sum of `depth` products stays in 32 bits until it is requantized."""
    largest = depth
    for each in map(Encoding.of, inputs):
        largest *= max(each.high - each.zero_point, each.zero_point - each.low)
    return largest < 2**31 and (not rounding.is_fixed_point or fits_32_bits(largest, fp.quantize_multiplier(scales)))


@cpu_workload(L.BatchMatMulDescriptor, data_types=BYTES)
class CpuIntegerBatchMatMulWorkload(IntegerWorkload[L.BatchMatMulDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        assert isinstance(head, L.BatchMatMulDescriptor)
        if reason := byte_refusal(*inputs, output):
            return reason
        left, right = inputs
        if constants[1] is not None and right.rank == 2:
            return "FullyConnected multiplies by a constant matrix faster"
        scales, depth = (
            sum_scales(left, right, output, rounding_of(head)),
            left.shape[-2 if head.transpose_left else -1],
        )
        if not np.isfinite(scales).all():
            return "the ratio of its scales is too large for float32"
        fits = _sums_fit(depth if isinstance(depth, int) else _LEAST_NAMED_DEPTH, inputs, scales, rounding_of(head))
        return None if fits else "its sums could overflow 32 bits"

    def calls(self) -> Iterable[Call]:
        operands = []
        for index, is_transposed in enumerate((self.parameters.transpose_left, self.parameters.transpose_right)):
            view = self.input(index)
            if view.ndim == 1:
                view = view.reshape((view.size, 1) if index else (1, view.size))
            elif is_transposed:
                swapped = view.transpose([*range(view.ndim - 2), -1, -2])
                view = self.temporary(swapped.shape, swapped.dtype)
                yield from copies(view, swapped, self.target.lanes)
            operands.append(view)
        left, right = operands
        (rows, depth), inputs, rounding = left.shape[-2:], self.inputs, self.rounding
        scales, no_bias = sum_scales(inputs[0], inputs[1], self.result, rounding), np.zeros(self.target.lanes, np.int32)
        requantizer, table = Requantizer.of(Encoding.of(self.result), scales, no_bias, rounding)

        def checked_table(binding: Binding) -> Array:
            (terms,) = binding.evaluate([depth])
            reason = f"sums of {terms} products could overflow 32 bits on CpuAcc; compile the model for this size"
            require(_sums_fit(terms, inputs, scales, rounding), f"a quantized BatchMatMul's {reason}")
            return table

        batch, encodings = batch_axes(left, right, self.output), list(map(Encoding.of, inputs))
        kernel = IntegerBatchProduct(rows, depth, right.shape[-1], batch, encodings[0], encodings[1], requantizer)
        yield kernel, [self.output, left, right, table if isinstance(depth, int) else self.table(checked_table)]
