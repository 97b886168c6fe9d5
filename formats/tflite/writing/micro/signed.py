"""Turns uint8 layers into int8 ones with symmetric weights, the only 8-bit kind that TFLite Micro computes."""

import numpy as np

from netwright import layers as L
from netwright.core import BaseDescriptor, ConstTensor, DataType, OutputSlot, Quantization
from netwright.formats.tflite.writing.decompositions.quantization import with_sign
from netwright.strategies.decompositions.registry import Decomposition, Results

_LARGEST_WEIGHT = 127


def in_int8(descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> Results | None:
    """Compute in int8 a layer that reads or gives quantized uint8."""
    infos = [None if each is None else each.info for each in inputs]
    types = {info.data_type for info in (*infos, *descriptor.output_infos(infos)) if info and info.quantization}
    if DataType.UINT8 not in types or isinstance(descriptor, L.StandInDescriptor | L.ReinterpretDescriptor):
        return None
    return with_sign(DataType.INT8, descriptor, *inputs)


def with_symmetric_weights(descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> Results | None:
    """Take the zero point out of constant weights. Only a channel that then exceeds int8 gets a coarser scale."""
    if not (weighted := descriptor.weighted_sum) or len(inputs) < 3:
        return None
    input, weights, bias, *others = inputs
    if input is None or weights is None or weights.constant is None or (bias is not None and bias.constant is None):
        return None
    given, axis = weights.info.quantization, weighted.output_axis % weights.info.rank
    if not input.info.quantization or not given or not any(given.zero_points) or given.axis not in (None, axis):
        return None
    steps = np.moveaxis(weights.constant, axis, -1).astype(np.float64) - given.zero_points
    channels = steps.reshape(-1, steps.shape[-1])
    factors = np.maximum(np.abs(channels).max(axis=0, initial=0) / _LARGEST_WEIGHT, 1)
    if np.all(factors == 1) and given.axis is None:
        stated = Quantization(given.scale)
    else:
        stated = Quantization(factors * given.scales, axis=axis)
    stored = np.moveaxis(np.rint(steps / factors), -1, axis).astype(np.int8, order="C")
    if bias is not None and bias.constant is not None:
        sums = np.float32(input.info.quantization.scale) * np.array(stated.scales, np.float32)
        values = np.rint(bias.constant / factors).astype(bias.constant.dtype)
        bias = input.network.add_constant(
            ConstTensor(values, Quantization(sums, axis=None if stated.axis is None else 0))
        )
    symmetric = input.network.add_constant(ConstTensor(stored, stated))
    return with_sign(DataType.INT8, descriptor, input, symmetric, bias, *others)


SIGNED_FORMS = (Decomposition(with_symmetric_weights, inexact="weights may be rounded again"), Decomposition(in_int8))
"""They are tried before any other decomposition."""
