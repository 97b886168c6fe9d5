"""Computes ahead of time what does not depend on the values of a network's inputs."""

from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import can_evaluate, evaluate, known_value
from netwright.core import (
    UNKNOWN,
    ConstTensor,
    Layer,
    NetwrightError,
    OutputSlot,
    Patch,
    Proposal,
    Shape,
    Trait,
    dims,
    rule,
)
from netwright.core.graph.editor import editor_of
from netwright.core.graph.specialization import specialized
from netwright.core.graph.traversal import is_stateful
from netwright.layers.control.bodies import body_sizes
from netwright.strategies.rules.quantized import is_clamp
from netwright.strategies.rules.quantized_weights import pack_quantized_weights

# Folding may enlarge the data by this factor (int8 weights to float32), or up to this size.
_GROWTH_FACTOR = 4
_ALWAYS_FOLDED_BYTES = 1 << 20
_TOO_LARGE = "its results are much larger than its inputs"


@rule()
def fold_constants(layer: Layer) -> Proposal:
    """A layer whose results are known becomes constants, unless they are much larger than its inputs."""
    if not layer.computes or not layer.outputs or is_stateful(layer):
        return "it has no results that could be constant"
    results = [tensor for slot in layer.outputs if (tensor := known_value(slot)) is not None]
    if len(results) < len(layer.outputs):
        computed = _computed(layer)
        if isinstance(computed, str):
            return computed
        results = computed
    patch = Patch(layer)
    for slot, result in zip(layer.outputs, results, strict=True):
        patch.replace(slot, result)
    return patch


def _computed(layer: Layer) -> list[ConstTensor] | str:
    """The results of running `layer` on its constant inputs, or the reason not to fold it."""
    if any(source.const_tensor is None for source in layer.connected_sources):
        return "an input is not constant"
    if isinstance(layer.descriptor, L.DequantizePackedDescriptor):
        return "packed weights stay packed"
    if _dequantizes(layer.outputs[0]) and any(map(_stands_for_integers, layer.network.graph.successors(layer))):
        return "its reader can compute on the quantized values"
    if isinstance(layer.descriptor, L.TransposeDescriptor):  # a view will do, and the original may be read too
        view = np.transpose(np.asarray(layer.source().constant), layer.descriptor.permutation)
        return [ConstTensor(view, layer.output.info.quantization)]
    if not can_evaluate(layer):
        return "CpuRef cannot run it ahead of time"
    limit = max(_ALWAYS_FOLDED_BYTES, _GROWTH_FACTOR * sum(source.info.nbytes for source in layer.connected_sources))
    if sum(slot.info.nbytes for slot in layer.outputs if slot.info.is_static) > limit:
        return _TOO_LARGE
    try:
        results = evaluate(layer, [None if source is None else source.const_tensor for source in layer.sources])
    except (NetwrightError, MemoryError) as error:
        return f"it fails: {error}"  # in a branch that is never taken, that is no fault
    return _TOO_LARGE if sum(result.info.nbytes for result in results) > limit else results


def _dequantizes(tensor: OutputSlot) -> bool:
    return isinstance(tensor.layer.descriptor, L.DequantizeDescriptor) and bool(tensor.layer.source().info.quantization)


def _stands_for_integers(layer: Layer) -> bool:
    """Whether `layer` can become a quantized product, so that its weights must not be folded into floats.

    That is, it multiplies two dequantized tensors, and its result is quantized, perhaps after a clamp.
    """
    descriptor, weighted = layer.descriptor, layer.descriptor.weighted_sum
    if Trait.QUANTIZABLE not in descriptor.traits or not (weighted or isinstance(descriptor, L.BatchMatMulDescriptor)):
        return False
    if not (_dequantizes(layer.source()) and _dequantizes(layer.source(weighted.weights if weighted else 1))):
        return False
    for reader in (slot.layer for slot in layer.output.consumers):
        readers = [slot.layer for slot in reader.output.consumers] if is_clamp(reader) else [reader]
        if any(isinstance(each.descriptor, L.QuantizeDescriptor) for each in readers):
            return True
    return False


@rule()
def inputs_as_parameters(layer: Layer) -> Proposal:
    """Constant shapes, pads, bounds and axes move from a layer's inputs into its descriptor."""
    descriptor = layer.descriptor
    moved = {name: value for name in descriptor.parameter_inputs if (value := _as_parameter(layer, name)) is not None}
    if not moved:
        return "it has no constant input that a parameter can stand for"
    if isinstance(descriptor, L.ViewsDescriptor):
        moved["parts"] = None  # which only counted the sizes
    patch = Patch(layer)
    taps = zip(layer.inputs.names, patch.tap_inputs(layer), strict=True)
    inputs = [None if name in moved else tap for name, tap in taps]
    for old, new in zip(layer.outputs, L.apply_many(descriptor.with_changes(**moved), *inputs), strict=True):
        patch.replace(old, new)
    return patch


def _as_parameter(layer: Layer, name: str) -> Any:
    """The value of the input `name` as the field of that name holds it. None if it is not such a constant."""
    source = layer.inputs[name].source
    if source is None or (values := source.constant) is None or source.info.quantization:
        return None
    kind = attrs.fields_dict(type(layer.descriptor))[name].type
    if kind in (float, float | None):
        return float(values.item()) if float(values.item()) == values.item() else None  # not every int64 is a float
    return values.item() if kind in (int, int | None) else values.tolist()


@rule(L.ReshapeDescriptor)
def resolve_reshape(layer: Layer) -> Proposal:
    """A Reshape to a shape that the network computes from sizes gets that shape as its parameter."""
    assert isinstance(layer.descriptor, L.ReshapeDescriptor)
    computed = layer.inputs["shape"].source
    if computed is None or computed.info.elements is None:
        return "it has no computed shape that inference knows"
    descriptor = reshape_to(layer.source(), computed.info.elements, layer.descriptor.copy_zeros)
    if isinstance(descriptor, str):
        return descriptor
    patch = Patch(layer)
    return patch.replace(layer.output, L.apply(descriptor, patch.tap(layer.source())))


def reshape_to(tensor: OutputSlot, wanted: Shape, copy_zeros: bool = False) -> L.ReshapeDescriptor | str:
    """A Reshape of `tensor` that has the shape `wanted` as its parameter, or the reason why none can."""
    descriptor = _plain_reshape(tensor.info.shape, wanted, copy_zeros)
    if descriptor is None:
        return "the shape depends on data"
    if names := {name for dim in descriptor.shape or () for name in dims.names_in(dim)}:
        given = {str(dim) for info in tensor.network.input_infos.values() for dim in info.shape}
        if not names <= given | editor_of(tensor.network).state_dimensions.keys():
            return "the shape has a size that no input or variable of the network gives"
    return descriptor


def _plain_reshape(sizes: Shape, wanted: Shape, copy_zeros: bool) -> L.ReshapeDescriptor | None:
    """A Reshape from `sizes` to `wanted`, or None if only running can tell that shape.

    It uses -1 or 0 in place of names where it can, since every format holds those. A -1 beside a size that may be 0 is
    ambiguous.
    """
    varying = [axis for axis, dim in enumerate(wanted) if not isinstance(dim, int)]
    if len(varying) == 1 and all(dim > 0 for dim in wanted if isinstance(dim, int)):
        return L.ReshapeDescriptor(shape=tuple(dim if isinstance(dim, int) else -1 for dim in wanted))
    if UNKNOWN in wanted:
        return None
    if (copy_zeros or 0 not in wanted) and all(axis < len(sizes) and wanted[axis] == sizes[axis] for axis in varying):
        return L.ReshapeDescriptor(shape=tuple(dim if isinstance(dim, int) else 0 for dim in wanted), copy_zeros=True)
    return L.ReshapeDescriptor(shape=wanted, copy_zeros=copy_zeros)


@rule(L.IfDescriptor)
def inline_known_branch(layer: Layer) -> Proposal:
    """An If whose condition is known becomes the layers of the branch that it takes."""
    condition = known_value(layer.source())
    if condition is None or is_stateful(layer):
        return "its condition is not known, or a branch is stateful"
    body = layer.bodies["then_branch" if condition.array.item() else "else_branch"]
    patch = Patch(layer)
    given = [patch.tap(source) for source in layer.connected_sources[1:]]
    shapes = {name: tap.info.shape for name, tap in zip(body.input_infos, given, strict=True)}
    sizes = body_sizes("the branch", body, [tap.info for tap in given])
    if UNKNOWN in sizes.values():
        return "the branch names a size that is known only while running"
    body = specialized(body, sizes, shapes)
    tensors = {inner.output: tap for inner, tap in zip(body.inputs, given, strict=True)}
    for inner in (each for each in body.layers if each.binding_id is None):
        sources = [None if source is None else tensors[source] for source in inner.sources]
        copy = patch.network.add_layer(inner.descriptor, sources, f"{layer.name}.{inner.name}")
        tensors.update(zip(inner.outputs, copy.outputs, strict=True))
    for old, result in zip(layer.outputs, body.outputs, strict=True):
        patch.replace(old, tensors[result.source()])
    return patch


RULES = (pack_quantized_weights, fold_constants, inputs_as_parameters, resolve_reshape, inline_known_branch)
