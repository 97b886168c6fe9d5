"""Lets a pattern say more than the builders can. Each function here takes and returns a pattern's slots."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from netwright.core.errors import InvalidArgumentError, not_found, require
from netwright.core.graph.descriptor import BaseDescriptor, layer_type
from netwright.core.graph.editor import editor_of
from netwright.core.graph.layer import Layer
from netwright.core.graph.network import INetwork
from netwright.core.graph.slots import Operand, OutputSlot
from netwright.core.rewriting.regrouping import Chain, is_associative

__all__ = ["any_layer", "constant", "either", "ignoring", "optional"]


@layer_type()
class Variable(BaseDescriptor):
    """A parameter of the pattern's function: any tensor."""

    may_be_absent: bool = False
    repeats: bool = False


@layer_type()
class Either(BaseDescriptor):
    """A choice in a pattern: whatever matches one of its inputs."""

    def infer(self, *options: Any) -> Any: ...


@layer_type()
class AnyLayer(BaseDescriptor):
    """A layer in a pattern that is given by its descriptor's class alone."""

    def infer(self, *inputs: Any | None) -> Any: ...


class Pattern(INetwork):
    """The layers that a pattern's function builds. Its tensors have no types."""

    has_types = False

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.kinds: dict[Layer, tuple[type[BaseDescriptor], ...]] = {}
        """The descriptor classes that each `AnyLayer` stands for."""
        self.ignored: dict[Layer, frozenset[str]] = {}
        self.constants: set[OutputSlot] = set()
        self.variables: dict[str, OutputSlot] = {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                variable = Variable(
                    may_be_absent=parameter.default is None, repeats=parameter.kind is parameter.VAR_POSITIONAL
                )
                self.variables[parameter.name] = self.add_layer(variable).output
        require(self.variables, "the pattern needs a parameter for each tensor that it reads")
        returned = function(*self.variables.values())
        self.results: tuple[OutputSlot, ...] = tuple(returned) if isinstance(returned, Sequence) else (returned,)
        require(
            self.results and all(isinstance(slot, OutputSlot) and slot.network is self for slot in self.results),
            "the pattern must return a slot that it built, or several",
        )
        reached, _ = editor_of(self).graph.producers_first(slot.layer for slot in self.results)
        if unread := [name for name, slot in self.variables.items() if slot.layer not in reached]:
            raise InvalidArgumentError(f"the pattern does not read its parameter {unread[0]!r}")
        self.named = {layer.name: layer for layer in reached if layer.is_named}
        if clashes := sorted(self.named.keys() & self.variables.keys()):
            raise InvalidArgumentError(f"the pattern has both a parameter and a layer called {clashes[0]!r}")
        self.repeating: set[Layer] = set()
        """The layers that are matched once for each tensor of the `*` parameter."""
        for layer in reached:
            inputs = zip(layer.inputs, layer.sources, strict=True)
            fixed = [
                source for slot, source in inputs if source is not None and not self.takes_any_number(layer, slot.index)
            ]
            if getattr(layer.descriptor, "repeats", False) or any(s.layer in self.repeating for s in fixed):
                self.repeating.add(layer)
        require(
            not any(slot.layer in self.repeating for slot in self.results),
            "a `*` parameter must lead into a layer that takes any number of inputs, such as `concat`",
        )
        self.computing = [each for each in reached if each.computes and type(each.descriptor) not in (Variable, Either)]
        """The layers that each stand for one of the network's."""
        chains = {layer: chain for layer in self.computing if (chain := self._chain(layer)).inner}
        self.movable = {layer for chain in chains.values() for layer in chain.inner}
        """The inner layers of the `chains`."""
        self.chains = {layer: chain for layer, chain in chains.items() if layer not in self.movable}
        """The sums and the like of three operands or more, which match in any grouping, by their last layers."""

    def _chain(self, last: Layer) -> Chain:
        """Open the layers like `last` that feed it. One that is named, or read twice, must exist as it is written."""
        operands: list[OutputSlot] = []
        inner: list[Layer] = []
        for source in last.connected_sources if self.is_exact(last) and is_associative(last) else ():
            layer = source.layer
            is_like = layer.descriptor == last.descriptor and (layer in self.repeating) == (last in self.repeating)
            is_private = source.sole_consumer and not layer.is_named and source not in self.results
            if is_like and is_private and (opened := self._chain(layer)).operands:
                operands += opened.operands
                inner += [layer, *opened.inner]
            else:
                operands.append(source)
        return Chain(operands, inner)

    def takes_any_number(self, layer: Layer, index: int) -> bool:
        """Whether input `index` of a pattern's layer is one of a list, as a Concat's are."""
        if isinstance(layer.descriptor, Either):
            return False
        slots = self.kinds[layer][0].input_slots if layer in self.kinds else layer.descriptor.input_slots
        return slots.variadic is not None and index >= len(slots.names)

    def is_exact(self, layer: Layer) -> bool:
        """Whether only layers with its own type and parameters match it."""
        return not (isinstance(layer.descriptor, Either | AnyLayer) or layer in self.ignored)

    def describe(self, layer: Layer) -> str:
        """What a message calls the layers that match `layer`."""
        kinds = " or ".join(getattr(kind, "type_name", kind.__name__) for kind in self.kinds.get(layer, ()))
        name = kinds or layer.descriptor.default_name()
        return f"an {name}" if name[0].lower() in "aeiou" else f"a {name}"

    def producers_needed(self, layer: Layer) -> tuple[set[str], list[tuple[type[BaseDescriptor], ...]]]:
        """What must feed whatever matches `layer`: layers of these default names, and one of each set of classes."""
        if layer in self.chains:  # in every grouping, the last layer reads another of the chain
            return {layer.descriptor.default_name()}, []
        producers = [] if isinstance(layer.descriptor, Either) else editor_of(self).graph.producers_of(layer)
        fixed = [each for each in producers if not isinstance(each.descriptor, Variable | Either)]
        names = {each.descriptor.default_name() for each in fixed if self.is_exact(each)}
        return names, [self.kinds_behind(each.outputs[0]) for each in fixed if not self.is_exact(each)]

    def kinds_behind(self, slot: OutputSlot) -> tuple[type[BaseDescriptor], ...]:
        """The descriptor classes of the layers that can give `slot`. A bare variable has none."""
        layer = slot.layer
        if isinstance(layer.descriptor, Either):
            return tuple(kind for option in layer.connected_sources for kind in self.kinds_behind(option))
        return () if isinstance(layer.descriptor, Variable) else self.kinds.get(layer, (type(layer.descriptor),))


def constant(tensor: OutputSlot) -> OutputSlot:
    """Match `tensor`, a parameter of the pattern, only to a constant. The replacement can read its `.constant`."""
    require(isinstance(tensor.layer.descriptor, Variable), "`constant` takes a parameter of the pattern")
    _pattern_of(tensor).constants.add(tensor)
    return tensor


def either(*options: OutputSlot) -> OutputSlot:
    """Match the first of the `options` that fits. What only the others bind is None."""
    return _pattern_of(*options).add_layer(Either(), options).output


def optional(tensor: OutputSlot) -> OutputSlot:
    """Match with the layer that gives `tensor`, or else without it: with its first input in its place."""
    _pattern_of(tensor)
    return either(tensor, tensor.layer.source())


def ignoring(tensor: OutputSlot, *fields: str) -> OutputSlot:
    """Let these `fields` of the layer that gives `tensor` have any value. Name the layer to read them."""
    known = attrs.fields_dict(type(tensor.layer.descriptor))
    for field in fields:
        if field not in known:
            raise not_found(f"field of {tensor.layer.type_name} called", field, known)
    _pattern_of(tensor).ignored[tensor.layer] = frozenset(fields)
    return tensor


def any_layer(
    kind: type[BaseDescriptor] | tuple[type[BaseDescriptor], ...], *inputs: Operand | None, name: str | None = None
) -> OutputSlot:
    """Match the first output of a layer of some class, whatever its parameters.

    Args:
        kind: A descriptor class, or a tuple of them.
        inputs: What the layer must read, in order.
        name: Under which the condition and the replacement can take the layer, to read its parameters.
    """
    kinds = kind if isinstance(kind, tuple) else (kind,)
    require(
        kinds and all(isinstance(each, type) and hasattr(each, "input_slots") for each in kinds),
        f"`any_layer` takes descriptor classes, not {kind!r:.80}",
    )
    pattern = _pattern_of(*inputs)
    layer = pattern.add_layer(AnyLayer(), inputs, name)
    pattern.kinds[layer] = kinds
    return layer.output


def _pattern_of(*values: object) -> Pattern:
    for value in values:
        if isinstance(value, OutputSlot) and isinstance(value.network, Pattern):
            return value.network
    raise InvalidArgumentError("the functions of `patterns` take the slots of a rule's pattern")
