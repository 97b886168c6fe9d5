"""Keeps every tensor's type current. An edit marks what lies downstream as stale, and reading a type infers it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from netwright.core.errors import Fault, NetwrightError, ValidationError, require
from netwright.core.graph.boundary import OutputDescriptor
from netwright.core.limits import check_tensor
from netwright.core.types.tensor import TensorInfo

if TYPE_CHECKING:
    from netwright.core.graph.layer import Layer
    from netwright.core.graph.slots import OutputSlot


@attrs.define
class Inferred:
    """What inference last found for a layer. Everything downstream of a stale layer is stale."""

    infos: tuple[TensorInfo, ...] | None = None
    """The last types that the rule gave. They outlive a fault, so that later layers can still be checked."""
    stale: bool = True
    sound: bool = False
    """Whether `infos` holds: neither this layer nor any upstream has a fault."""
    causes: tuple[str, ...] = ()


def invalidate(layer: Layer) -> None:
    """Mark the types of `layer`, and of everything downstream, as stale."""
    pending = [layer]
    while pending:
        layer = pending.pop()
        if not layer._inferred.stale:
            layer._inferred.stale = True
            if layer in layer.network:
                pending.extend(layer.network._graph.successors(layer))
            if isinstance(layer.descriptor, OutputDescriptor) and layer.network.owner:
                pending.append(layer.network.owner)


def interchangeable(a: OutputSlot | None, b: OutputSlot | None) -> bool:
    """Whether a consumer's types are already known to be the same with either source."""
    if a is None or b is None:
        return False
    left, right = a.layer._inferred, b.layer._inferred
    if left.stale or right.stale or not (left.sound and right.sound and left.infos and right.infos):
        return False
    first, second = left.infos[a.index], right.infos[b.index]
    return first == second and first.elements == second.elements


def adopt_types(copy: Layer, original: Layer) -> None:
    """Spare a new copy its inference if nothing differs from the original, there or upstream."""
    known = original._inferred
    is_same = copy._descriptor is original._descriptor and known.sound and not known.stale
    if is_same and not any(source is not None and source.layer._inferred.stale for source in copy.sources):
        copy._inferred = Inferred(known.infos, stale=False, sound=True)


def settled(layer: Layer) -> Inferred:
    """What inference finds for `layer`, after inferring it and any stale layers upstream. It raises for no fault."""
    if layer._inferred.stale:
        graph = layer.network._graph
        if any(producer._inferred.stale for producer in graph.producers_of(layer)):
            for each in graph.producers_first([layer], lambda each: each._inferred.stale)[0]:
                _apply_rule(each)
        else:
            _apply_rule(layer)
    return layer._inferred


def sound_infos(layer: Layer) -> tuple[TensorInfo, ...]:
    """The types of a layer's outputs, or a `ValidationError` with the faults that hide them."""
    inferred = settled(layer) if layer._inferred.stale else layer._inferred
    if not inferred.sound or inferred.infos is None:
        require(layer.network.has_types, "a pattern's tensors have no types; test `.info` in the rule's condition")
        upstream, _ = layer.network._graph.producers_first([layer], lambda each: not each._inferred.sound)
        faults = [fault for each in upstream for fault in rule_faults(each)]
        raise ValidationError(faults or [layer.fault("it lies on or after a cycle; break the cycle")])
    return inferred.infos


def rule_faults(layer: Layer) -> list[Fault]:
    """The layer's own faults: inputs that are missing, or that its rule refuses."""
    return [layer.fault(cause) for cause in settled(layer).causes]


def _apply_rule(layer: Layer) -> None:
    if not layer.network.has_types:
        layer._inferred.stale = False
        return
    inferred, sources = layer._inferred, layer.sources
    upstream = [source.layer._inferred for source in sources if source is not None]
    inputs_hold = all(each.sound and not each.stale for each in upstream)
    inferred.sound = False
    inferred.causes = tuple(
        f"its input {slot.name!r} is not connected; connect it, or remove the layer"
        for slot, source in zip(layer.inputs, sources, strict=True)
        if source is None and not slot.is_optional
    )
    if not inferred.causes and all(each.infos for each in upstream):
        try:
            inferred.infos = layer.descriptor.output_infos(
                [None if source is None else _last_info(source) for source in sources]
            )
            inferred.sound = inputs_hold
            for info in inferred.infos:
                check_tensor(info.shape, info.data_type.numpy.itemsize)
        except NetwrightError as error:
            doubt = "" if inputs_hold else " (judged by the types that its inputs had before another fault)"
            inferred.causes = (f"{error}{doubt}",)
    inferred.stale = False


def _last_info(source: OutputSlot) -> TensorInfo:
    assert source.layer._inferred.infos is not None
    return source.layer._inferred.infos[source.index]
