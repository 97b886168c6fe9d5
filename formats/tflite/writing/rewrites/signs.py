"""LiteRT's kernels do not mix uint8 with int8. Moving a zero point by 128 turns one into the other exactly."""

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import (
    BaseDescriptor,
    ConstTensor,
    DataType,
    IRule,
    Layer,
    NetwrightError,
    OutputSlot,
    Patch,
    Proposal,
    Quantization,
    Rounding,
    Trait,
    rule,
)
from netwright.formats.tflite.writing.limits import BYTES
from netwright.formats.tflite.writing.registry import rewrites
from netwright.strategies.decompositions.registry import Priority, Results
from netwright.strategies.legalizer import WhyRefused

_HALF = 128
_WEIGHTED = (
    L.Convolution2dDescriptor,
    L.DepthwiseConvolution2dDescriptor,
    L.TransposeConvolution2dDescriptor,
    L.FullyConnectedDescriptor,
    L.BatchMatMulDescriptor,
)


def _moved(quantization: Quantization, data_type: DataType) -> Quantization:
    offset = _HALF if data_type is DataType.UINT8 else -_HALF
    return Quantization(quantization.scales, np.add(quantization.zero_points, offset), quantization.axis)


def _as(tensor: OutputSlot, data_type: DataType) -> OutputSlot:
    info = tensor.info
    if not info.quantization or info.data_type not in BYTES or info.data_type is data_type:
        return tensor
    quantization = _moved(info.quantization, data_type)
    if tensor.constant is None:
        return L.quantize(tensor, quantization, data_type, rounding=Rounding.FIXED_POINT)
    flipped = (tensor.constant.view(np.uint8) ^ np.uint8(_HALF)).view(data_type.numpy)
    return tensor.network.add_constant(ConstTensor(flipped, quantization))


def _computed_in(data_type: DataType, descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> list[OutputSlot]:
    wanted = descriptor.output_infos([None if each is None else each.info for each in inputs])
    if (
        isinstance(descriptor, L.RequantizingDescriptor)
        and (stated := descriptor.requantize)
        and wanted[0].data_type in BYTES
    ):
        quantization = (
            stated.quantization if wanted[0].data_type is data_type else _moved(stated.quantization, data_type)
        )
        descriptor = descriptor.with_changes(
            requantize=attrs.evolve(stated, quantization=quantization, data_type=data_type)
        )
    results = L.apply_many(descriptor, *(None if each is None else _as(each, data_type) for each in inputs))
    return [_as(result, info.data_type) for result, info in zip(results, wanted, strict=True)]


@rewrites(*_WEIGHTED, priority=Priority.TYPE)
def with_one_sign(
    descriptor: BaseDescriptor, input: OutputSlot, weights: OutputSlot, *others: OutputSlot | None
) -> Results | None:
    """int8 where the weights are symmetric or the kernel has nothing else, and otherwise uint8."""
    stated, given = weights.info.quantization, (input, weights, *others)
    if not stated or input.info.data_type not in BYTES or weights.info.data_type not in BYTES:
        return None
    middle = _HALF * (weights.info.data_type is DataType.UINT8)
    is_signed = set(stated.zero_points) == {middle} or isinstance(descriptor, L.BatchMatMulDescriptor)
    data_type = DataType.INT8 if is_signed else DataType.UINT8
    (result,) = descriptor.output_infos([None if each is None else each.info for each in given])
    types = {input.info.data_type, weights.info.data_type, result.data_type}
    is_unsigned = (
        types == {DataType.UINT8} and stated.axis is None and not isinstance(descriptor, L.BatchMatMulDescriptor)
    )
    if types == {data_type} or is_unsigned:
        return None
    return _computed_in(data_type, descriptor, *given)


def is_sign_change(layer: Layer) -> bool:
    if not isinstance(layer.descriptor, L.QuantizeDescriptor):
        return False
    given, result = layer.source().info, layer.output.info
    if not given.quantization or {given.data_type, result.data_type} != set(BYTES):
        return False
    return result.quantization == _moved(given.quantization, result.data_type)


def sign_rules(refusal: WhyRefused) -> list[IRule]:
    """Rules that spread int8 from the layers that need it, until the changes of sign meet and cancel."""

    @rule(L.QuantizeDescriptor)
    def cancel_sign_changes(layer: Layer) -> Proposal:
        before = layer.source().layer
        if not is_sign_change(layer) or not is_sign_change(before):
            return "it does not undo a change of sign"
        return Patch(layer).replace(layer.output, before.source())

    @rule()
    def spread_int8(layer: Layer) -> Proposal:
        descriptor = layer.descriptor
        if not any(
            s is not None and s.info.data_type is DataType.UINT8 and is_sign_change(s.layer) for s in layer.sources
        ):
            return "it reads no int8 as uint8"
        if isinstance(descriptor, L.RequantizingDescriptor):
            is_blind = not (descriptor.requantize and descriptor.requantize.rounding.is_fixed_point)
        else:
            is_blind = isinstance(descriptor, L.DequantizeDescriptor) or Trait.REARRANGES in descriptor.traits
        if not is_blind or is_sign_change(layer):
            return "its results depend on the stored type"
        patch = Patch(layer)
        try:
            results = _computed_in(DataType.INT8, descriptor, *patch.tap_inputs(layer))
        except NetwrightError as error:
            return str(error)
        for old, new in zip(layer.outputs, results, strict=True):
            patch.replace(old, new)
        return next(filter(None, map(refusal, patch.new_layers)), patch)

    return [cancel_sign_changes, spread_int8]
