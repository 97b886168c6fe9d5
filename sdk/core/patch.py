"""Patches: a replacement built beside a network, then checked and applied in one step."""

import functools
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import attrs

from netwright.core.boundary import BindingDescriptor, ConstantDescriptor, InputDescriptor, OutputDescriptor
from netwright.core.descriptor import Trait
from netwright.core.errors import InvalidArgumentError, require
from netwright.core.fields import may_hold
from netwright.core.inference import Inferred
from netwright.core.layer import Layer, Provenance
from netwright.core.metadata import inherit_metadata
from netwright.core.names import Namespace
from netwright.core.network import INetwork
from netwright.core.slots import Operand, OutputSlot
from netwright.core.tensor import as_const_tensor

# Provenance keeps this many names, so that folding a long chain stays linear.
_MOST_ANCESTORS = 64


class Patch:
    """New layers that stand in for some tensors of a network.

    `tap` the tensors that the new layers read, build on the taps with the ordinary builder functions,
    and `replace` each old tensor. Nothing changes until the patch is applied.
    """

    def __init__(self, *replaced: Layer) -> None:
        """The patch applies only if all the `replaced` layers can then go."""
        require(
            replaced and all(isinstance(layer, Layer) for layer in replaced),
            "a Patch takes the layers that it replaces, as in Patch(layer)",
        )
        self.replaced = replaced
        self.target = replaced[0].network
        self.taps: dict[OutputSlot, OutputSlot] = {}
        """For each tensor of the target that is read, its stand-in."""
        self.replacements: dict[OutputSlot, OutputSlot] = {}
        """For each old tensor: a slot of `network`, or another tensor of the target."""

    @functools.cached_property
    def network(self) -> INetwork:
        """Where the new layers are built."""
        return INetwork()

    def tap(self, tensor: OutputSlot) -> OutputSlot:
        """A stand-in for a tensor of the target. That of a constant is constant too."""
        self._check_in_target(tensor)
        if tensor not in self.taps:
            data = tensor.const_tensor
            descriptor = (
                InputDescriptor(info=tensor.info, binding_id=len(self.taps))
                if data is None
                else ConstantDescriptor(tensor=data)
            )
            layer = self.network._editor.add(descriptor, (), None, tensor.layer.origin)
            layer._inferred = Inferred((tensor.info if data is None else data.info,), stale=False, sound=True)
            self.taps[tensor] = layer.output
        return self.taps[tensor]

    def tap_inputs(self, layer: Layer) -> list[OutputSlot | None]:
        return [source and self.tap(source) for source in layer.sources]

    def replace(self, old: OutputSlot, new: Operand) -> "Patch":
        """Have the consumers of `old` read `new`: a slot of this patch, a tensor of the target or an array."""
        self._check_in_target(old)
        if not isinstance(new, OutputSlot):
            new = self.network.add_constant(as_const_tensor(new, old.info))
        elif new.network is self.target or new.network is not self.network:
            self._check_in_target(new)
        if new.info.conflicts_with(old.info):
            raise InvalidArgumentError(f"the tensor {old.name!r} is {old.info}, but its replacement is {new.info}")
        self.replacements[old] = new
        return self

    @property
    def new_layers(self) -> list[Layer]:
        """The layers that applying the patch would add, in topological order."""
        taps = {tap.layer for tap in self.taps.values()}
        roots = [new.layer for new in self.replacements.values() if new.network is not self.target]
        return self.network._graph.producers_first(roots, lambda layer: layer not in taps)[0] if roots else []

    @property
    def sources(self) -> dict[OutputSlot, OutputSlot]:
        """The tensor of the target behind each tap, and behind each replacement that is one itself."""
        forwarded = {new: new for new in self.replacements.values() if new.network is self.target}
        return {tap: tensor for tensor, tap in self.taps.items()} | forwarded

    @property
    def _touched(self) -> list[Layer]:
        """The layers that are replaced, or whose results are."""
        return [*self.replaced, *(old.layer for old in self.replacements)]

    def _check_in_target(self, tensor: OutputSlot) -> None:
        if not isinstance(tensor, OutputSlot) or tensor.layer not in self.target:
            raise InvalidArgumentError(f"{tensor!r:.80} is not a tensor of the network that the patch is for")


@attrs.frozen
class Applied:
    """What a patch changed."""

    added: Sequence[Layer]
    removed: Sequence[Layer]
    neighbours: Sequence[Layer]
    """The layers that stay, and have other sources or consumers now."""


class _Declined(Exception):
    pass


def apply_patch(patch: Patch, rule: str) -> Applied | str:
    """Apply `patch`, or return why it cannot be and change nothing.

    Replacements inherit the old names and metadata. Layers that nothing reads any more are removed.
    """
    require(patch.replacements, "the patch replaces nothing; call `patch.replace(old, new)`")
    try:
        with patch.target.transaction():
            return _apply(patch, rule)
    except _Declined as declined:
        return str(declined)


def declined(patch: Patch) -> str | None:
    """Why `apply_patch` would decline, if it would. Nothing changes."""
    namespaces: list[Namespace[Any]] = [patch.target._editor.others, patch.target._editor.tensors]
    numbers = [dict(each._last_number) for each in namespaces]
    with suppress(_Declined), patch.target.transaction():
        outcome = apply_patch(patch, "")
        raise _Declined
    if isinstance(outcome, str):
        return outcome
    for namespace, last in zip(namespaces, numbers, strict=True):  # so that applying it draws the same names
        namespace._last_number = last
    return None


def expansion(layer: Layer) -> Patch | None:
    """The patch that replaces a layer with what its descriptor's `expand` builds, if it has one."""
    patch = Patch(layer)
    result = layer.descriptor.expand(*patch.tap_inputs(layer))
    if result is None:
        return None
    results = [result] if isinstance(result, OutputSlot) else result
    require(len(results) == len(layer.outputs), f"`expand` of {layer} must return a slot for each output")
    try:
        for old, new in zip(layer.outputs, results, strict=True):
            patch.replace(old, new)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"`expand` of {layer} must give the types that `infer` does: {error}") from None
    return patch


def remove_unused(layers: Iterable[Layer]) -> tuple[list[Layer], list[Layer]]:
    """Remove those of `layers` that nothing reads, and then their producers likewise.

    Returns the layers removed, and those that were looked at and stay.
    """
    removed, kept, pending = [], [], list(layers)
    while pending:
        layer = pending.pop()
        if layer not in layer.network:
            continue
        if (
            isinstance(layer.descriptor, BindingDescriptor)
            or any(s.is_used for s in layer.outputs)
            or is_stateful(layer)
        ):
            kept.append(layer)
        else:
            pending.extend(layer.network._graph.producers_of(layer))
            layer.network.remove_layer(layer)
            removed.append(layer)
    return removed, [layer for layer in kept if layer in layer.network]


def is_stateful(layer: Layer) -> bool:
    """Whether the layer, or any layer in its bodies, is `Trait.STATEFUL`."""
    descriptor = layer.descriptor
    if Trait.STATEFUL in descriptor.traits:
        return True
    return may_hold(descriptor, INetwork) and any(
        is_stateful(inner) for body in layer.bodies.values() for inner in body.layers
    )


def _apply(patch: Patch, rule: str) -> Applied:
    editor = patch.target._editor
    consumers = {old: old.consumers for old in patch.replacements}
    in_target = patch.sources
    read_from = [tensor.layer for tensor in in_target.values()]
    drafts = {}
    for draft in patch.new_layers:
        require(not isinstance(draft.descriptor, BindingDescriptor), "a patch reads tensors through `tap` alone")
        sources = [source and in_target[source] for source in draft.sources]
        layer = patch.target.add_layer(draft.descriptor, sources)
        layer.origin, layer.provenance = patch.replaced[0].origin, _provenance(patch, rule)
        layer.metadata = draft.metadata
        in_target.update(zip(draft.outputs, layer.outputs, strict=True))
        drafts[layer] = draft
    for old, new in patch.replacements.items():
        if _reads_any(in_target[new].layer, {slot.layer for slot in consumers[old]}, old.layer):
            raise _Declined(f"the replacement of {old.name!r} depends on one of its consumers, which makes a cycle")
        for slot in consumers[old]:
            editor.link(slot, in_target[new])
    removed, kept = remove_unused([*patch._touched, *drafts])
    # A layer whose result is replaced stays if the new layers read it: they were inserted after it.
    read = {in_target[s].layer for draft in drafts.values() for s in draft.sources if s}
    for layer in patch.replaced:
        if layer in patch.target and not (layer in read and any(slot in consumers for slot in layer.outputs)):
            raise _Declined(_why_needed(layer, patch))
    added = {layer: draft for layer, draft in drafts.items() if layer in patch.target}
    if added:
        results = {in_target[new].layer for new in patch.replacements.values()}
        gone = [layer for layer in patch._touched if layer not in patch.target]
        inherit_metadata((layer for layer in added if layer.computes or layer in results), gone)
        _inherit_names(
            added, {in_target[new]: old for old, new in patch.replacements.items()}, {layer.name for layer in removed}
        )
    rewired = [slot.layer for slots in consumers.values() for slot in slots]
    around = [*rewired, *kept, *read_from]
    neighbours = [layer for layer in dict.fromkeys(around) if layer in patch.target and layer not in added]
    return Applied(list(added), [layer for layer in removed if layer not in drafts], neighbours)


def _provenance(patch: Patch, rule: str) -> Provenance:
    names = [n for layer in patch.replaced for n in (layer.provenance.layers if layer.provenance else [layer.name])]
    return Provenance(rule, tuple(dict.fromkeys(names))[-_MOST_ANCESTORS:])


def _reads_any(start: Layer, wanted: set[Layer], before: Layer) -> bool:
    """Whether `start` is or depends on one of `wanted`, all of which come after `before`.

    Nothing upstream of `before` can. A second, faster search marks those layers, so that the first ends
    near the patch rather than at the network's inputs.
    """
    if start in wanted or any(slot.source and slot.source.layer is start for slot in islice(before.inputs, 2)):
        return start in wanted  # most patches that add nothing hand on an operand of the old layer
    producers_of = start.network._graph.producers_of
    cleared, clearing = {before}, deque([before])
    seen, pending = {start}, deque([start])
    while pending:
        for _ in range(4):
            fresh = [each for each in producers_of(clearing.popleft()) if each not in cleared] if clearing else []
            cleared.update(fresh)
            clearing.extend(fresh)
        layer = pending.popleft()
        if layer in wanted:
            return True
        if layer not in cleared:
            fresh = [each for each in producers_of(layer) if each not in seen]
            seen.update(fresh)
            pending.extend(fresh)
    return False


def _why_needed(layer: Layer, patch: Patch) -> str:
    readers = [slot.layer for output in layer.outputs for slot in output.consumers]
    reader = next((each for each in readers if each not in patch.replaced), readers[0] if readers else None)
    if reader is None:
        return f"{layer} is an input, an output or stateful, and cannot be removed"
    if isinstance(reader.descriptor, OutputDescriptor):
        return f"the result of {layer} is also the network's output {reader.name!r}"
    return f"the result of {layer} is also read by {reader}"


def _inherit_names(added: dict[Layer, Layer], replaced: dict[OutputSlot, OutputSlot], freed: set[str]) -> None:
    """Names are handed on only now, because the layers that had them have just gone."""
    for layer, draft in sorted(added.items(), key=lambda pair: not pair[1]._is_named):
        network = layer.network
        gone = [(slot, old) for slot in layer.outputs if (old := replaced.get(slot)) and old.layer not in network]
        if draft._is_named or gone:
            name = network.unique_name(draft.name if draft._is_named else gone[0][1].layer.name)
            if name in freed:  # its tensors do not follow, since the old layer's held other values
                network._editor._set_layer_name(layer, name, is_named=True)
            else:
                layer.name = name
        for slot, old in gone:
            slot.name = old.name
    for layer, draft in added.items():
        reader = layer.output.sole_consumer if isinstance(layer.descriptor, ConstantDescriptor) else None
        if reader and not (draft._is_named or layer.output in replaced):
            layer.name = layer.network.unique_name(f"{reader.layer.name}.{reader.name}")
