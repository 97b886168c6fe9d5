"""Describes how two networks differ, down to each parameter and weight, without running them."""

from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from netwright.core import Array, ConstTensor, INetwork, Layer, OutputSlot, TensorInfo
from netwright.core.graph.fields import held
from netwright.core.graph.listing import format_value
from netwright.core.graph.traversal import with_bodies
from netwright.core.types.chunks import chunks
from netwright.strategies.comparison.changes import Change
from netwright.strategies.comparison.matching import compared_layers, counterparts


@attrs.frozen
class Edit:
    """A parameter that has another value, or an input slot that reads another tensor. None stands for no tensor."""

    name: str
    before: str | None
    after: str | None


@attrs.frozen
class WeightEdit:
    """A constant that a layer reads or holds, and that differs. A side that has none has no type."""

    name: str
    """The name of the input slot or the parameter."""
    before: TensorInfo | None
    after: TensorInfo | None
    differing: int | None = None
    """How many elements stand for other numbers, if the shapes are the same."""
    largest_difference: float | None = None
    """It is infinite if a NaN has come or gone."""
    is_rearranged: bool = False
    """Whether it has the same values in another shape or order, as in another layout."""


@attrs.frozen
class LayerDifference:
    """What has become of one layer. One that is only renamed counts as the same."""

    change: Change
    type: str
    before: str | None
    """Its path in the first network."""
    after: str | None
    parameters: tuple[Edit, ...] = ()
    weights: tuple[WeightEdit, ...] = ()
    sources: tuple[Edit, ...] = ()


@attrs.frozen
class TypeDifference:
    """An input or an output whose type differs. A side that lacks it has no type."""

    name: str
    before: TensorInfo | None
    after: TensorInfo | None


def type_differences(before: Mapping[str, TensorInfo], after: Mapping[str, TensorInfo]) -> list[TypeDifference]:
    """Compare two networks' inputs, or their outputs, by name."""
    pairs = (TypeDifference(name, before.get(name), after.get(name)) for name in {**before, **after})
    return [each for each in pairs if each.before != each.after]


def layer_differences(before: INetwork, after: INetwork) -> Iterator[LayerDifference]:
    """Yield the layers that differ, in bodies too: the old ones in order, and then those that were added.

    The outermost inputs and outputs are left to `type_differences`, but for their order, defaults and sources.
    """
    partners = counterparts(before, after)
    for old in compared_layers(before):
        if (new := partners.get(old)) is None:
            yield from (LayerDifference(Change.REMOVED, each.type_name, each.path, None) for each in _whole(old))
            continue
        edits = tuple(_parameters(old, new)), tuple(_weights(old, new)), tuple(_sources(old, new, partners))
        if any(edits) or (old.name != new.name and not _is_outer_binding(old)):
            change = Change.CHANGED if any(edits[:2]) else Change.REWIRED if edits[2] else Change.SAME
            yield LayerDifference(change, old.type_name, old.path, new.path, *edits)
        for field in (field for field in old.bodies if field in new.bodies):
            yield from layer_differences(old.bodies[field], new.bodies[field])
    kept = set(partners.values())
    for new in (layer for layer in compared_layers(after) if layer not in kept):
        yield from (LayerDifference(Change.ADDED, each.type_name, None, each.path) for each in _whole(new))


def _is_outer_binding(layer: Layer) -> bool:
    return layer.binding_id is not None and layer.network.owner is None


def _whole(layer: Layer) -> list[Layer]:
    """List a layer that came or went, with those that compute in its bodies."""
    return [] if _is_outer_binding(layer) else [each for each in with_bodies([layer]) if each is layer or each.computes]


def _parameters(old: Layer, new: Layer) -> Iterator[Edit]:
    if old.binding_id is not None and (places := (_position(old), _position(new)))[0] != places[1]:
        yield Edit("position", *map(str, places))
    skipped = {*old.bodies.keys() & new.bodies.keys(), *_held_constants(old), *_held_constants(new)}
    if old.binding_id is not None:
        skipped |= {"binding_id", "info"} if _is_outer_binding(old) else {"binding_id"}
    for name in (field.name for field in attrs.fields(type(old.descriptor)) if field.eq and field.name not in skipped):
        yield from _edits(name, getattr(old.descriptor, name), getattr(new.descriptor, name))


def _position(binding: Layer) -> int:
    return (binding.network.inputs if binding.outputs else binding.network.outputs).names.index(binding.name)


def _edits(name: str, before: object, after: object) -> Iterator[Edit]:
    """Compare two values of a parameter, in as much detail as it takes to show a difference."""
    if before == after:
        return
    texts = [_text(before), _text(after)]
    if texts[0] != texts[1]:
        yield Edit(name, *texts)
    elif attrs.has(kind := type(before)) and kind is type(after):
        for field in attrs.fields(kind):
            yield from _edits(f"{name}.{field.name}", getattr(before, field.name), getattr(after, field.name))
    elif isinstance(before, tuple) and isinstance(after, tuple) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _edits(f"{name}[{index}]", *pair)
    elif not isinstance(before, ConstTensor | INetwork) and repr(before) != repr(after):  # NaN is like itself
        yield Edit(name, repr(before), repr(after))


def _text(value: object) -> str:
    return "a body" if isinstance(value, INetwork) else format_value(value)


def _held_constants(layer: Layer) -> dict[str, ConstTensor]:
    return dict(held(layer.descriptor, ConstTensor))


def _slots(layer: Layer) -> dict[str, OutputSlot | None]:
    return {slot.name: slot.source for slot in layer.inputs}


def _weights(old: Layer, new: Layer) -> Iterator[WeightEdit]:
    """Compare the constants. Where the other side reads a computed tensor instead, that is left to `_sources`."""
    before, after = (
        {slot.name: tensor for slot in layer.inputs if (tensor := slot.const_tensor)} | _held_constants(layer)
        for layer in (old, new)
    )
    computed = {slot.name for layer in (old, new) for slot in layer.inputs if _is_computed(slot.source)}
    for name in before | after:
        if name not in computed and before.get(name) != after.get(name):
            yield _weight_edit(name, before.get(name), after.get(name))


def _is_computed(tensor: OutputSlot | None) -> bool:
    return tensor is not None and tensor.const_tensor is None


def _weight_edit(name: str, old: ConstTensor | None, new: ConstTensor | None) -> WeightEdit:
    edit = WeightEdit(name, old.info if old else None, new.info if new else None)
    if old is None or new is None or old.array.size != new.array.size:
        return edit
    before, after = old.dequantized(), new.dequantized()
    if before.shape != after.shape:
        return attrs.evolve(edit, is_rearranged=_have_same_values(before, after))
    differing, largest = 0, 0.0
    for a, b in zip(chunks(before), chunks(after), strict=True):
        with np.errstate(all="ignore"):
            differs = (a != b) & ((a == a) | (b == b))
            distances = np.abs(a[differs].astype(np.float64) - b[differs].astype(np.float64))
        differing += distances.size
        largest = max(largest, float(np.where(np.isnan(distances), np.inf, distances).max(initial=0)))
    is_rearranged = bool(differing) and _have_same_values(before, after)
    return attrs.evolve(edit, differing=differing, largest_difference=largest, is_rearranged=is_rearranged)


def _have_same_values(before: Array, after: Array) -> bool:
    if not before.size or before.max() != after.max():  # which spares most weights the sorting
        return False
    return bool(np.array_equal(np.sort(before, axis=None), np.sort(after, axis=None)))


def _sources(old: Layer, new: Layer, partners: Mapping[Layer, Layer]) -> Iterator[Edit]:
    before, after = _slots(old), _slots(new)
    for name in before | after:
        a, b = before.get(name), after.get(name)
        if (_is_computed(a) or _is_computed(b)) and not _is_same_tensor(a, b, partners):
            yield Edit(name, _source_name(a), _source_name(b))


def _is_same_tensor(old: OutputSlot | None, new: OutputSlot | None, partners: Mapping[Layer, Layer]) -> bool:
    """Tell whether `new` is a result of the counterpart of `old`'s layer, or has taken the name of a removed one."""
    if old is None or new is None or old.const_tensor or new.const_tensor:
        return False
    if old.layer in partners:
        return partners[old.layer] is new.layer and old.index == new.index
    return old.name == new.name


def _source_name(tensor: OutputSlot | None) -> str | None:
    return None if tensor is None else f"constant {tensor.info}" if tensor.const_tensor else tensor.name
