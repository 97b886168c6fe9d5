"""Removing what rewriting layer by layer leaves between the layers: transposes, changes of sign and constant work."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netwright import layers as L
from netwright.core import INetwork, Layer, Patch, Proposal, Trait, rule
from netwright.core.graph.traversal import bodies_first
from netwright.core.rewriting.rewriter import Rewriter
from netwright.core.types.layout import inverse
from netwright.formats.tflite.writing.bounds import fits
from netwright.formats.tflite.writing.limits import BYTES
from netwright.formats.tflite.writing.rewrites.signs import is_sign_change, sign_rules
from netwright.strategies.decompositions.helpers import as_type
from netwright.strategies.layout.commutation import commuted
from netwright.strategies.legalizer import WhyRefused
from netwright.strategies.rules import fold_constants, merge_reinterprets, to_layout

_IMAGE_RANKS = (4, 5)


class Images(NamedTuple):
    inputs: Sequence[Layer] = ()
    outputs: Sequence[Layer] = ()


def channels_first_images(network: INetwork) -> Images:
    """The inputs that NCHW layers read and the outputs that they write, perhaps past layers that keep the axes."""
    inputs = [layer for layer in network.inputs if _is_image(layer, layer.output.info.rank, to_last, _readers)]
    outputs = [layer for layer in network.outputs if _is_image(layer, layer.source().info.rank, _to_first, _writers)]
    return Images(inputs, outputs)


def to_last(rank: int) -> tuple[int, ...]:
    return L.DataLayout.NCHW.permutation_to(L.DataLayout.NHWC, rank)


def _to_first(rank: int) -> tuple[int, ...]:
    return inverse(to_last(rank))


def _readers(layer: Layer) -> list[Layer]:
    """Those that take its results as data, not as weights."""
    slots = [slot for output in layer.outputs for slot in output.consumers]
    return [slot.layer for slot in slots if not slot.index or not hasattr(slot.layer.descriptor, "layout")]


def _writers(layer: Layer) -> list[Layer]:
    return [source.layer for source in layer.connected_sources]


def _is_image(
    edge: Layer, rank: int, turn: Callable[[int], tuple[int, ...]], step: Callable[[Layer], list[Layer]]
) -> bool:
    pending, seen = step(edge) if rank in _IMAGE_RANKS else [], set()
    while pending:
        layer = pending.pop()
        if layer in seen or not layer.computes or not layer.outputs or layer.outputs[0].info.rank != rank:
            continue
        seen.add(layer)
        descriptor = layer.descriptor
        if isinstance(descriptor, L.TransposeDescriptor):
            if descriptor.permutation == turn(rank):
                return True
        elif hasattr(descriptor, "layout") and getattr(descriptor, "axes", None) is None:
            if descriptor.layout is L.DataLayout.NCHW:
                return True
        elif Trait.ELEMENTWISE in descriptor.traits or commuted(layer, to_last(rank)):
            pending += step(layer)
    return False


def arrange(network: INetwork, added: Sequence[Layer], images: Images, refusal: WhyRefused) -> list[Layer]:
    """Returns the layers that it adds. A network that had the channels last keeps its own transposes."""
    before = set(bodies_first(network.layers))
    given = before.difference(added)
    _turn(network, images)

    @rule()
    def fold_added(layer: Layer) -> Proposal:
        widens = (
            isinstance(layer.descriptor, L.DequantizeDescriptor | L.CastDescriptor) and layer.source().info.size != 1
        )
        if layer in given or (widens and not refusal(layer) and layer.output.info.data_type.is_float):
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

    rules = [fold_added, skip_wide_casts, *(sign_rules(refusal) if any(map(is_sign_change, added)) else ())]
    Rewriter([*rules, merge_reinterprets, keep_scales]).run(bodies_first(network.layers))
    if any(images) or any(isinstance(layer.descriptor, L.TransposeDescriptor) for layer in added):
        Rewriter([fold_added, *to_layout(L.DataLayout.NHWC)]).run(bodies_first(network.layers))
    return [layer for layer in bodies_first(network.layers) if layer not in before]


@rule(L.PoolingDescriptor, L.ViewsDescriptor, L.ReshapingDescriptor, L.TransposeDescriptor, L.StridedSliceDescriptor)
def keep_scales(layer: Layer) -> Proposal:
    """Integers that lose their scale only to be moved, as in ONNX, keep it, since delegates take no others."""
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


def _turn(network: INetwork, images: Images) -> None:
    for layer in images.inputs:
        info, readers = layer.output.info, layer.output.consumers
        with network.edit():
            turned = L.TransposeDescriptor(permutation=to_last(info.rank)).infer(info)
            layer.descriptor = layer.descriptor.with_changes(info=turned)
            restored = L.transpose(layer.output, _to_first(info.rank))
            for reader in readers:
                reader.connect(restored)
    for layer in images.outputs:
        layer.inputs[0].connect(L.transpose(layer.source(), to_last(layer.source().info.rank)))
