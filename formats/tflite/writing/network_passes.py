"""Removes what decomposing layer by layer leaves behind: transposes, casts, changes of sign and work on constants."""

import functools
from collections.abc import Collection

from netwright import layers as L
from netwright.core import DataType, INetwork, Layer, Patch, Proposal, Trait, rule
from netwright.core.graph.traversal import bodies_first
from netwright.core.rewriting.rewriter import Rewriter
from netwright.formats.tflite.writing.bounds import fits
from netwright.formats.tflite.writing.decompositions.quantization import is_sign_change, with_sign
from netwright.formats.tflite.writing.limits import BYTES
from netwright.strategies.decompositions.helpers import as_type
from netwright.strategies.decompositions.registry import Decomposition
from netwright.strategies.legalizer import WhyRefused
from netwright.strategies.rules import fold_constants, merge_reinterprets, to_layout


def simplify(network: INetwork, added: Collection[Layer], refusal: WhyRefused) -> None:
    """Rewrite a network in place, around the layers that the writer has `added`.

    A network that had the channels last keeps its own transposes.
    """
    given = set(bodies_first(network.layers)).difference(added)

    @rule()
    def fold_added(layer: Layer) -> Proposal:
        converts = isinstance(layer.descriptor, L.DequantizeDescriptor | L.CastDescriptor)
        widens = converts and layer.source().info.size != 1 and layer.output.info.data_type.is_float
        if layer in given or (widens and not refusal(layer)):
            return "it was given, or keeps weights small"
        return fold_constants.propose(layer)

    @rule(L.CastDescriptor)
    def skip_wide_casts(layer: Layer) -> Proposal:
        first, data_type = layer.source().layer, layer.output.info.data_type
        if not isinstance(first.descriptor, L.CastDescriptor) or {first, layer} <= given:
            return "it is not the second of two casts, of which one was added"
        if not all(fits(first.source(), kind) for kind in (first.output.info.data_type, data_type)):
            return "a cast may change the values"
        patch = Patch(layer)
        return patch.replace(layer.output, as_type(patch.tap(first.source()), data_type))

    @rule()
    def spread_int8(layer: Layer) -> Proposal:
        """Compute in int8 a layer that reads int8 turned into uint8, so that changes of sign move on and meet."""
        descriptor = layer.descriptor
        if not any(s.info.data_type is DataType.UINT8 and is_sign_change(s.layer) for s in layer.connected_sources):
            return "it reads no int8 as uint8"
        if isinstance(descriptor, L.RequantizingDescriptor):
            is_blind = not (descriptor.requantize and descriptor.requantize.rounding.is_fixed_point)
        else:
            is_blind = isinstance(descriptor, L.DequantizeDescriptor) or Trait.REARRANGES in descriptor.traits
        if not is_blind or is_sign_change(layer):
            return "its results depend on the stored type"
        if (patch := Decomposition(functools.partial(with_sign, DataType.INT8))(layer)) is None:
            return "it takes no int8"
        return next(filter(None, map(refusal, patch.new_layers)), patch)

    signs = [cancel_sign_changes, spread_int8] if any(map(is_sign_change, added)) else []
    Rewriter([fold_added, skip_wide_casts, *signs, merge_reinterprets, keep_scales]).run(bodies_first(network.layers))
    if any(isinstance(layer.descriptor, L.TransposeDescriptor) for layer in added):
        Rewriter([fold_added, *to_layout(L.DataLayout.NHWC)]).run(bodies_first(network.layers))


@rule(L.QuantizeDescriptor)
def cancel_sign_changes(layer: Layer) -> Proposal:
    """Drop a change between int8 and uint8 that undoes the one before it."""
    before = layer.source().layer
    if not is_sign_change(layer) or not is_sign_change(before):
        return "it does not undo a change of sign"
    return Patch(layer).replace(layer.output, before.source())


@rule(L.PoolingDescriptor, L.ViewsDescriptor, L.ReshapingDescriptor, L.TransposeDescriptor, L.StridedSliceDescriptor)
def keep_scales(layer: Layer) -> Proposal:
    """Keep the scale of integers that lose it only to be moved, as in ONNX. Delegates take no plain bytes."""
    plain, descriptor = layer.source(), layer.descriptor
    if plain.info.quantization or not isinstance(plain.layer.descriptor, L.ReinterpretDescriptor):
        return "its input has lost no scale"
    stated = plain.layer.source().info
    if stated.data_type not in BYTES or not stated.quantization or stated.quantization.axis is not None:
        return "its input had no single scale"
    patch = Patch(layer)
    results = L.apply_many(descriptor, patch.tap(plain.layer.source()), *patch.tap_inputs(layer)[1:])
    for old, new in zip(layer.outputs, results, strict=True):
        patch.replace(old, L.reinterpret(new, None))
    return patch
