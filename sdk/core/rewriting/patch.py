"""Patches: a replacement built beside a network, then checked and applied in one step."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import attrs

from netwright.core.errors import InvalidArgumentError, require
from netwright.core.graph.boundary import BindingDescriptor, ConstantDescriptor, InputDescriptor, OutputDescriptor
from netwright.core.graph.editor import editor_of
from netwright.core.graph.inference import adopt_types, settled
from netwright.core.graph.layer import Layer, Provenance
from netwright.core.graph.metadata import inherit_metadata
from netwright.core.graph.network import INetwork
from netwright.core.graph.slots import Operand, OutputSlot
from netwright.core.graph.traversal import depends_on_any, remove_unused
from netwright.core.limits import count_layer
from netwright.core.types.tensor import as_const_tensor

# Provenance keeps this many names, so that folding a long chain stays linear.
_MOST_ANCESTORS = 64

PATCHES: WeakValueDictionary[INetwork, "Patch"] = WeakValueDictionary()
"""The patch of each scratch network, through which what builds there can tap more than it was given."""


class Patch:
    """New layers that stand in for some tensors of a network. Nothing changes until the patch is applied.

    `tap` the tensors that the new layers read, build on the taps with the ordinary builders, and `replace` each old
    tensor.

    Args:
        replaced: The layers that are to go. The patch applies only if they all can.

    Example:
        >>> network = nw.INetwork()
        >>> y = network.add_input("x", nw.TensorInfo((4,))) * 2
        >>> _ = network.add_output("y", y)
        >>> patch = nw.Patch(y.layer)
        >>> x = patch.tap(y.layer.source())
        >>> applied = nw.apply_patch(patch.replace(y, x + x), "double_by_adding")
        >>> [layer.descriptor.operation.value for layer in applied.added]
        ['add']
    """

    def __init__(self, *replaced: Layer) -> None:
        require(
            replaced and all(isinstance(layer, Layer) for layer in replaced),
            "a Patch takes the layers that it replaces, as in Patch(layer)",
        )
        self.replaced = replaced
        self.target = replaced[0].network
        """The network that the patch is for."""
        self.taps: dict[OutputSlot, OutputSlot] = {}
        """For each tensor of the target that is read, its stand-in."""
        self.replacements: dict[OutputSlot, OutputSlot] = {}
        """For each old tensor: a slot of `network`, or another tensor of the target."""

    @functools.cached_property
    def network(self) -> INetwork:
        """The scratch network in which the new layers are built."""
        PATCHES[network := INetwork()] = self
        return network

    def tap(self, tensor: OutputSlot) -> OutputSlot:
        """Give a stand-in for `tensor` of the target, to build on. That of a constant is constant too."""
        self._check_in_target(tensor)
        if tensor not in self.taps:
            data = tensor.const_tensor
            descriptor = (
                InputDescriptor(info=tensor.info, binding_id=len(self.taps))
                if data is None
                else ConstantDescriptor(tensor=data)
            )
            info = tensor.info if data is None else data.info
            self.taps[tensor] = editor_of(self.network).add_tap(descriptor, info, tensor.layer.origin)
        return self.taps[tensor]

    def tap_inputs(self, layer: Layer) -> list[OutputSlot | None]:
        """Tap each input of `layer`, with None where it is not connected."""
        return [None if source is None else self.tap(source) for source in layer.sources]

    def replace(self, old: OutputSlot, new: Operand) -> "Patch":
        """Have the consumers of a tensor read another, and return the patch.

        Args:
            old: A tensor of the target.
            new: A slot of this patch, a tensor of the target or an array. It must fit the type of `old`.
        """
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
        return editor_of(self.network).graph.producers_first(roots, lambda layer: layer not in taps)[0] if roots else []

    @property
    def sources(self) -> dict[OutputSlot, OutputSlot]:
        """The tensor of the target behind each tap, and behind each replacement that is one itself."""
        forwarded = {new: new for new in self.replacements.values() if new.network is self.target}
        return {tap: tensor for tensor, tap in self.taps.items()} | forwarded

    @property
    def touched(self) -> list[Layer]:
        """The layers that are replaced, or whose results are."""
        return [*self.replaced, *(old.layer for old in self.replacements)]

    def release_weights(self) -> None:
        """Free the weights that the patch holds, once it has been applied or declined."""
        if "network" in vars(self):
            self.network.release_weights()

    def _check_in_target(self, tensor: OutputSlot) -> None:
        if not isinstance(tensor, OutputSlot) or tensor.layer not in self.target:
            raise InvalidArgumentError(f"{tensor!r:.80} is not a tensor of the network that the patch is for")


@attrs.frozen
class Applied:
    """What a patch changed."""

    added: Sequence[Layer]
    """The new layers, in topological order."""
    removed: Sequence[Layer]
    """The layers that have gone. In an Optimizer, their weights are released once `apply` has returned."""
    neighbours: Sequence[Layer]
    """The layers that stay, and have other sources or consumers now."""


class _Declined(Exception):
    pass


def apply_patch(patch: Patch, rule: str) -> Applied | str:
    """Apply a patch and return what it changed, or return why it cannot be applied and change nothing.

    Replacements inherit the old names, scope and metadata. Layers that nothing reads any more are removed.

    Args:
        patch: The change.
        rule: The name that the new layers' `provenance` records.
    """
    require(patch.replacements, "the patch replaces nothing; call `patch.replace(old, new)`")
    try:
        with patch.target.transaction():
            return _apply(patch, rule)
    except _Declined as declined:
        return str(declined)


def declined(patch: Patch) -> str | None:
    """Tell why `apply_patch` would decline, if it would. Nothing changes."""
    editor = editor_of(patch.target)
    numbers = dict(editor.others.last_number), dict(editor.tensors.last_number)
    with suppress(_Declined), editor.journal:
        outcome = apply_patch(patch, "")
        raise _Declined
    if isinstance(outcome, str):
        return outcome
    editor.others.last_number, editor.tensors.last_number = numbers  # so that applying it draws the same names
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


def _apply(patch: Patch, rule: str) -> Applied:
    editor = editor_of(patch.target)
    consumers = {old: old.consumers for old in patch.replacements}
    in_target = patch.sources
    read_from = [tensor.layer for tensor in in_target.values()]
    drafts = {}
    last = patch.touched[-1]
    prefix = f"{scope}/" if "scope" not in last.metadata and (scope := last.scope) else ""
    for draft in patch.new_layers:
        require(not isinstance(draft.descriptor, BindingDescriptor), "a patch reads tensors through `tap` alone")
        with editor.prefixing(prefix):
            layer = _add_draft(patch.target, draft, in_target)
        layer.origin, layer.provenance = patch.replaced[0].origin, provenance_after(patch.replaced, rule)
        layer.metadata = draft.metadata
        in_target.update(zip(draft.outputs, layer.outputs, strict=True))
        drafts[layer] = draft
    for old, new in patch.replacements.items():
        if depends_on_any(in_target[new].layer, {slot.layer for slot in consumers[old]}, old.layer):
            raise _Declined(f"the replacement of {old.name!r} depends on one of its consumers, which makes a cycle")
        for slot in consumers[old]:
            editor.link(slot, in_target[new])
    removed, kept = remove_unused([*patch.touched, *drafts])
    # A layer whose result is replaced stays if the new layers read it: they were inserted after it.
    read = {in_target[s].layer for draft in drafts.values() for s in draft.connected_sources}
    for layer in patch.replaced:
        if layer in patch.target and not (layer in read and any(slot in consumers for slot in layer.outputs)):
            raise _Declined(_why_needed(layer, patch))
    added = {layer: draft for layer, draft in drafts.items() if layer in patch.target}
    if added:
        results = {in_target[new].layer for new in patch.replacements.values()}
        gone = [layer for layer in patch.touched if layer not in patch.target]
        inherit_metadata((layer for layer in added if layer.computes or layer in results), gone)
        _inherit_names(
            added, {in_target[new]: old for old, new in patch.replacements.items()}, {layer.name for layer in removed}
        )
    rewired = [slot.layer for slots in consumers.values() for slot in slots]
    around = [*rewired, *kept, *read_from]
    neighbours = [layer for layer in dict.fromkeys(around) if layer in patch.target and layer not in added]
    return Applied(list(added), [layer for layer in removed if layer not in drafts], neighbours)


def _add_draft(target: INetwork, draft: Layer, in_target: dict[OutputSlot, OutputSlot]) -> Layer:
    """Add a layer like `draft`. Its types are not inferred again, unless those of its inputs have changed."""
    sources = [None if source is None else in_target[source] for source in draft.sources]
    if not settled(draft).sound or any(in_target[each].info is not each.info for each in draft.connected_sources):
        return target.add_layer(draft.descriptor, sources)
    count_layer()
    layer = editor_of(target).add(draft.descriptor, sources, None, draft.origin)
    adopt_types(layer, draft)
    return layer


def provenance_after(replaced: Sequence[Layer], rule: str) -> Provenance:
    """The provenance of the layers that `rule` makes in place of some."""
    names = [n for layer in replaced for n in (layer.provenance.layers if layer.provenance else [layer.name])]
    return Provenance(rule, tuple(dict.fromkeys(names))[-_MOST_ANCESTORS:])


def _why_needed(layer: Layer, patch: Patch) -> str:
    readers = [slot.layer for output in layer.outputs for slot in output.consumers]
    reader = next((each for each in readers if each not in patch.replaced), readers[0] if readers else None)
    if reader is None:
        return f"{layer} is an input, an output or stateful, and cannot be removed"
    if isinstance(reader.descriptor, OutputDescriptor):
        return f"the result of {layer} is also the network's output {reader.name!r}"
    return f"the result of {layer} is also read by {reader}"


def _inherit_names(added: dict[Layer, Layer], replaced: dict[OutputSlot, OutputSlot], freed: set[str]) -> None:
    """Hand the old names on to the new layers. That waits until now, when the layers that had them have gone."""
    for layer, draft in sorted(added.items(), key=lambda pair: not pair[1].is_named):
        network = layer.network
        gone = [
            (slot, old)
            for slot in layer.outputs
            if (old := replaced.get(slot)) is not None and old.layer not in network
        ]
        if draft.is_named or gone:
            name = editor_of(network).others.unique(draft.name if draft.is_named else gone[0][1].layer.name)
            if name in freed:  # its tensors do not follow, since the old layer's held other values
                editor_of(network).set_layer_name(layer, name, is_named=True)
            else:
                layer.name = name
        for slot, old in gone:
            slot.name = old.name
    for layer, draft in added.items():
        reader = layer.output.sole_consumer if isinstance(layer.descriptor, ConstantDescriptor) else None
        if reader and not (draft.is_named or layer.output in replaced):
            layer.name = editor_of(layer.network).others.unique(f"{reader.layer.name}.{reader.name}")
