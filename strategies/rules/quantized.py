"""Turns float layers between Dequantize and Quantize, as ONNX's QDQ format has them, into quantized layers."""

from typing import Any, NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import (
    ConstTensor,
    DataType,
    Layer,
    NetwrightError,
    OutputSlot,
    Patch,
    Proposal,
    Requantization,
    Rounding,
    TensorInfo,
    Trait,
    require,
    rule,
)
from netwright.core.types.layout import permuted_quantization
from netwright.core.types.storage import read_only
from netwright.strategies.rules.biases import integer_bias, within_32_bits


class _Ending(NamedTuple):
    """What follows a float result: perhaps a clamp, and then a Quantize."""

    clamp: Layer | None
    quantize: Layer


@rule(L.ReinterpretDescriptor)
def merge_reinterprets(layer: Layer) -> Proposal:
    """Two Reinterprets become one, and one that changes nothing goes."""
    source = direct = layer.source()
    if isinstance(source.layer.descriptor, L.ReinterpretDescriptor):
        source = source.layer.source()
    if source.info.quantization == layer.output.info.quantization:
        return Patch(layer).replace(layer.output, source)
    if source is direct:
        return "it changes the quantization"
    patch = Patch(layer)
    return patch.replace(layer.output, L.apply(layer.descriptor, patch.tap(source)))


@rule(L.QuantizeDescriptor)
def remove_requantization(layer: Layer) -> Proposal:
    """Dequantize and then Quantize become one Quantize, or nothing if the integers stay the same."""
    stored = _stored(layer.source())
    if stored is None:
        return "it does not follow a Dequantize of 16 bits or fewer"
    patch = Patch(layer)
    return patch.replace(layer.output, _requantized(patch.tap(stored), layer))


@rule(L.QuantizeDescriptor)
def fuse_quantization(layer: Layer) -> Proposal:
    """A layer between Dequantize and Quantize, with any Relu or Clip after it, becomes a quantized layer."""
    before = layer.source().layer
    if is_clamp(before) and isinstance(patch := _fused(before.source().layer), Patch):
        return patch
    return _fused(before)


@rule(L.QuantizeDescriptor)
def move_quantize_up(layer: Layer) -> Proposal:
    """A Quantize moves before a Concat, a Reshape or a Transpose, on its way to a Dequantize or a layer to fuse."""
    before, stated = layer.source().layer, layer.output.info.quantization
    if not _only_moves(before) or not stated or stated.axis is not None:
        return "it has several scales, or is not the one reader of a layer that only moves floats"
    if not _comes_from_integers(layer.source()):
        return "no Dequantize comes before it"
    patch = Patch(before, layer)
    inputs = [
        L.apply(layer.descriptor, each) if each is not None and each.info.data_type.is_float else each
        for each in patch.tap_inputs(before)
    ]
    return patch.replace(layer.output, L.apply(before.descriptor, *inputs, name=before.name))


def _only_moves(layer: Layer) -> bool:
    """Whether `layer` joins, reshapes or transposes floats, for one reader."""
    moves = isinstance(layer.descriptor, L.OriginsDescriptor | L.ReshapingDescriptor | L.TransposeDescriptor)
    return moves and layer.output.info.data_type.is_float and layer.output.sole_consumer is not None


def _comes_from_integers(tensor: OutputSlot) -> bool:
    """Whether any of the floats that are moved into `tensor` are dequantized, or computed from dequantized ones."""
    pending = [tensor]
    while pending:
        layer = (tensor := pending.pop()).layer
        if _only_moves(layer) or (is_clamp(layer) and tensor.sole_consumer):
            pending += layer.connected_sources
        elif _stored(tensor) is not None or _may_fuse(tensor):
            return True
    return False


def _may_fuse(tensor: OutputSlot) -> bool:
    """Whether a Quantize of `tensor` may make a quantized layer of the one that computes it."""
    is_quantizable = Trait.QUANTIZABLE in tensor.layer.descriptor.traits and tensor.sole_consumer is not None
    return is_quantizable and _stored(tensor.layer.source()) is not None


@rule(L.ConstantDescriptor)
def fuse_quantized_weights(layer: Layer) -> Proposal:
    """As `fuse_quantization`, starting from quantized weights, before their Dequantize is folded into floats."""
    if layer.output.info.quantization is None:
        return "it is not quantized"
    floats = [each for each in layer.output.consumers if isinstance(each.layer.descriptor, L.DequantizeDescriptor)]
    for reader in (slot.layer for each in floats for slot in each.layer.output.consumers):
        after = reader.output.sole_consumer if isinstance(reader.descriptor, L.TransposeDescriptor) else None
        for candidate in [reader, *([after.layer] if after else [])]:
            if isinstance(patch := _fused(candidate), Patch):
                return patch
    return "no layer between Dequantize and Quantize reads it"


def _fused(layer: Layer) -> Proposal:
    """A patch that replaces `layer` and the Quantize after each result by its quantized form, or the reason not to."""
    descriptor = layer.descriptor
    moves = Trait.REARRANGES in descriptor.traits or _pads_with_zeros(layer)
    if not (moves or Trait.QUANTIZABLE in descriptor.traits):
        return f"{layer} has no quantized form"
    endings = [ending for slot in layer.outputs if (ending := _ending(slot))]
    if len(endings) != len(layer.outputs):
        return f"a result of {layer} is read by something other than one Quantize"
    patch = Patch(layer, *(each for ending in endings for each in ending if each))
    bias = descriptor.weighted_sum and descriptor.weighted_sum.bias
    inputs: dict[str, Any] = dict.fromkeys(layer.inputs.names)
    for name, source in zip(inputs, layer.sources, strict=True):
        if source is not None and name != bias:
            inputs[name] = patch.tap(source) if name in descriptor.position_inputs else _operand(patch, source)
            if inputs[name] is None:
                return f"an input of {layer} is not dequantized"
    try:
        if moves:
            results = L.apply_many(descriptor, *inputs.values())
        else:
            results = (_quantized_form(layer, inputs, _requantization(endings[0].quantize)),)
        for result, ending in zip(results, endings, strict=True):
            patch.replace(ending.quantize.output, _clamped(_requantized(result, ending.quantize), ending))
    except NetwrightError as error:
        return f"{layer} cannot be quantized: {error}"
    return patch


def _quantized_form(layer: Layer, inputs: dict[str, Any], requantize: Requantization) -> OutputSlot:
    """Add the quantized form of `layer`. `inputs` has its quantized operands by slot name, except for a bias."""
    descriptor = layer.descriptor.with_changes(requantize=requantize)
    if isinstance(descriptor, L.BatchMatMulDescriptor) and not descriptor.transpose_left:
        left, right = inputs.values()
        if right.const_tensor and right.info.rank == 2:
            matrix = _transposed(right.const_tensor, (0, 1) if descriptor.transpose_right else (1, 0))
            return L.fully_connected(left, matrix, requantize=requantize, name=layer.name)
    weighted = descriptor.weighted_sum
    if weighted and weighted.bias and (bias := layer.inputs[weighted.bias].source) is not None:
        input, weights = inputs[layer.inputs[0].name].info, inputs[weighted.weights]
        inputs[weighted.weights], inputs[weighted.bias] = _weights_and_bias(
            input, weights, weighted.output_axis % weights.info.rank, bias, requantize
        )
    return L.apply(descriptor, *inputs.values(), name=layer.name)


def _weights_and_bias(
    input: TensorInfo, weights: OutputSlot, axis: int, bias: OutputSlot, requantize: Requantization
) -> tuple[OutputSlot | ConstTensor, ConstTensor]:
    """The weights, whose output channels are on `axis`, and an int32 bias. The weights change if the bias is huge."""
    data = (bias.layer.source() if isinstance(bias.layer.descriptor, L.DequantizeDescriptor) else bias).const_tensor
    require(data is not None, "its bias is not constant")
    assert data is not None
    steps = integer_bias(data, input, weights.info, axis, requantize)
    if steps.info.data_type is DataType.INT32:
        return weights, steps
    return within_32_bits(weights.const_tensor, axis, steps, input, requantize)


def _stored(tensor: OutputSlot) -> OutputSlot | None:
    """The integers that `tensor` is dequantized from, if float32 tells them all apart."""
    if not isinstance(tensor.layer.descriptor, L.DequantizeDescriptor) or tensor.info.data_type is not DataType.FLOAT32:
        return None
    stored = tensor.layer.source()
    return stored if stored.info.quantization and stored.info.data_type.numpy.itemsize <= 2 else None


def _operand(patch: Patch, tensor: OutputSlot) -> OutputSlot | None:
    """Tap the integers that a quantized layer reads in place of `tensor`, if any. Indices and sizes stay."""
    if not tensor.info.data_type.is_float:
        return None if tensor.info.quantization else patch.tap(tensor)
    if isinstance(descriptor := tensor.layer.descriptor, L.TransposeDescriptor):
        stored = _stored(tensor.layer.source())
        data = None if stored is None else stored.const_tensor
        return None if data is None else patch.network.add_constant(_transposed(data, descriptor.permutation))
    stored = _stored(tensor)
    return None if stored is None else patch.tap(stored)


def _transposed(data: ConstTensor, permutation: tuple[int, ...]) -> ConstTensor:
    quantization = data.info.quantization and permuted_quantization(data.info.quantization, permutation)
    return ConstTensor(read_only(np.ascontiguousarray(data.array.transpose(permutation))), quantization)


def _pads_with_zeros(layer: Layer) -> bool:
    """Whether `layer` is a Pad with zeros. Zero is the one number that every quantization holds exactly."""
    descriptor = layer.descriptor
    return isinstance(descriptor, L.PadDescriptor) and descriptor.value == 0 and layer.inputs["value"].source is None


def is_clamp(layer: Layer) -> bool:
    """Whether `layer` is an activation that only clamps, as Relu does."""
    return isinstance(layer.descriptor, L.ActivationDescriptor) and layer.descriptor.bounds is not None


def _ending(tensor: OutputSlot) -> _Ending | None:
    """The Quantize that is the only reader of `tensor`, directly or after a clamp."""
    reader, clamp = tensor.sole_consumer, None
    if reader and is_clamp(reader.layer):
        clamp = reader.layer
        reader = clamp.output.sole_consumer
    if reader and isinstance(reader.layer.descriptor, L.QuantizeDescriptor) and tensor.info.data_type.is_float:
        return _Ending(clamp, reader.layer)
    return None


def _requantization(quantize: Layer) -> Requantization:
    """The `requantize` with which a layer of integers gives the results of this Quantize.

    Fixed point means `HALF_AWAY` to a Quantize of floats, but other arithmetic to a layer of integers.
    """
    assert isinstance(quantize.descriptor, L.QuantizeDescriptor) and quantize.descriptor.requantize
    given = quantize.descriptor.requantize
    rounding = Rounding.HALF_AWAY if given.rounding.is_fixed_point else given.rounding
    return Requantization(given.quantization, quantize.output.info.data_type, rounding)


def _requantized(tensor: OutputSlot, quantize: Layer) -> OutputSlot:
    """`tensor` with the type of this Quantize's result. A layer is added only if it has another."""
    wanted = _requantization(quantize)
    if (tensor.info.data_type, tensor.info.quantization) == (wanted.data_type, wanted.quantization):
        return tensor
    return L.apply(L.QuantizeDescriptor(requantize=wanted), tensor)


def _clamped(tensor: OutputSlot, ending: _Ending) -> OutputSlot:
    """Apply the ending's clamp to the quantized `tensor`, unless saturation does the same.

    Rounding keeps order, so the clamp may follow it.
    """
    if ending.clamp is None:
        return tensor
    descriptor, requantize = ending.clamp.descriptor, _requantization(ending.quantize)
    assert isinstance(descriptor, L.ActivationDescriptor) and descriptor.bounds
    quantization = requantize.quantization
    low, high = (bound / quantization.scale + quantization.zero_point for bound in descriptor.bounds)
    lowest, highest = tensor.info.data_type.integer_range
    if low < lowest + 0.25 and high > highest - 0.25:
        return tensor
    return L.apply(descriptor.with_changes(requantize=requantize), tensor)


RULES = (merge_reinterprets, remove_requantization, fuse_quantization, move_quantize_up, fuse_quantized_weights)
