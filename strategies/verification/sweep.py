"""Checks that a strategy's new network computes what the old one did, and finds the first layer that it got wrong.

The sweep goes through the old layers in order, and collects the tensors that *agree* with their counterparts:

- A copy of a layer that reads tensors which agree needs no run.
- A layer that was changed is cut out, back to tensors that agree, and run beside what replaced it, as a patch is.
- A difference is no fault yet, since a later layer may make up for it, as when a scale is moved. It is one if it
  reaches an output or a variable. The first layer on the way that differed is then blamed.
"""

from collections.abc import Callable, Iterable, Mapping

from netwright import layers as L
from netwright.core import INetwork, Layer, OutputSlot, VerificationError
from netwright.core.graph.editor import editor_of
from netwright.core.graph.listing import format_parameters
from netwright.core.graph.region import Region
from netwright.core.graph.traversal import is_stateful
from netwright.strategies.report import Rewrite
from netwright.strategies.verification.experiment import Counterexample, Experiment, UnrunnableError
from netwright.strategies.verification.known_values import KnownValues
from netwright.strategies.verification.shrinker import Change, reproduces, shrink

# Each run starts at the first difference, so after this many only the outputs are compared.
_MOST_DIFFERENCES = 12
_Pairs = Mapping[OutputSlot, OutputSlot]


class Sweep:
    """Compares one network or body with what a strategy has made of it.

    `rewrite` runs the strategy on another network. `counterparts` has what old tensors have become; without it, tensors
    go by their names.
    """

    def __init__(
        self, name: str, rewrite: Change, tolerance: float, counterparts: _Pairs | None, known: KnownValues
    ) -> None:
        self._name, self._rewrite, self._tolerance = name, rewrite, tolerance
        self._counterparts, self._known = counterparts, known
        self._agreeing: dict[OutputSlot, OutputSlot] = {}
        self._changed: dict[Layer, Counterexample | None] = {}
        """The layers that were changed and do not agree, in order, each with the proof if there is one."""
        self.unchecked: list[Rewrite] = []
        """The changes about which nothing can be said."""

    def check(self, before: INetwork, after: INetwork) -> None:
        """Raise a `VerificationError` unless the two give the same results."""
        self._before, self._after = before, after
        if difference := interface_difference(before, after):
            message = f"{self._name} changes {difference}, so the results cannot be compared. {_IF_ON_PURPOSE}"
            raise VerificationError(message, self._name, (), before, {})
        for layer in before.layers:
            if isinstance(layer.descriptor, L.InputDescriptor):
                self._take_as_given(layer, after.inputs[layer.name])
            elif isinstance(layer.descriptor, L.OutputDescriptor):
                self._require_equal(layer.source(), after.outputs[layer.name].source())
            elif layer.computes:
                self._check_layer(layer)

    def _take_as_given(self, old: Layer, new: Layer) -> None:
        """Let an input or a layer with state agree with its copy, whatever the strategy has put after that."""
        self._agreeing.update(zip(old.outputs, new.outputs, strict=True))
        if any(self._counterpart(slot) not in (self._agreeing[slot], None) for slot in old.outputs):
            self._changed[old] = None

    def _is_given(self, layer: Layer) -> bool:
        return is_stateful(layer) and all(slot in self._agreeing for slot in layer.outputs)

    def _counterpart(self, old: OutputSlot) -> OutputSlot | None:
        tensors = editor_of(self._after).tensors
        if self._counterparts is None:
            return tensors.get(old.name)
        new = self._counterparts.get(old)
        # A layer takes its own copy of a body, in which the names are the same.
        return new if new is None or new.layer in self._after else tensors.get(new.name) if old.network.owner else None

    def _check_layer(self, old: Layer) -> None:
        pairs = {slot: new for slot in old.outputs if (new := self._counterpart(slot)) is not None}
        copy = self._copy_of(old, pairs)
        if is_stateful(old):
            self._check_stateful(old, copy or self._copy_of(old, {}), pairs)
        elif copy and self._reads(copy, old, self._agreeing.get) and self._bodies_agree(old, copy):
            self._agreeing.update(zip(old.outputs, copy.outputs, strict=True))
        elif not (copy and not old.bodies and self._reads(copy, old, self._counterpart)):
            self._changed[old] = None
            is_comparable = pairs and not any(slot.info.conflicts_with(new.info) for slot, new in pairs.items())
            if is_comparable and sum(map(bool, self._changed.values())) < _MOST_DIFFERENCES:
                self._changed[old] = self._difference(pairs)
                if not self._changed[old]:
                    self._agree(pairs)

    def _copy_of(self, old: Layer, pairs: _Pairs) -> Layer | None:
        """The new layer with the same parameters that gives the same outputs, if there is one."""
        new = next((slot.layer for slot in pairs.values()), None) or editor_of(self._after).others.get(old.name)
        if new is None or any(slot.layer is not new or slot.index != each.index for each, slot in pairs.items()):
            return None
        if old.bodies:  # which compare by identity
            return new if (old.type_name, format_parameters(old)) == (new.type_name, format_parameters(new)) else None
        return new if new.descriptor == old.descriptor else None

    def _reads(self, new: Layer, old: Layer, successor: Callable[[OutputSlot], OutputSlot | None]) -> bool:
        """Tell whether `new` reads the successors of what `old` reads, and equal constants."""

        def is_same(before: OutputSlot | None, after: OutputSlot | None) -> bool:
            if before is None or after is None:
                return before is after
            return after.const_tensor == before.const_tensor if before.const_tensor else successor(before) is after

        return len(old.inputs) == len(new.inputs) and all(map(is_same, old.sources, new.sources))

    def _bodies_agree(self, old: Layer, new: Layer) -> bool:
        """Check each body on its own, since a run may not take every branch. False if their types have changed."""
        pairs = list(zip(old.bodies.values(), new.bodies.values(), strict=True))
        if any(interface_difference(*pair) for pair in pairs):
            return False
        for pair in pairs:
            inner = Sweep(self._name, self._rewrite, self._tolerance, self._counterparts, self._known)
            inner.check(*pair)
            self.unchecked += inner.unchecked
        return True

    def _check_stateful(self, old: Layer, copy: Layer | None, pairs: _Pairs) -> None:
        """A run cannot show a difference in state or in random draws, so the layer must stay, and read the same."""
        sources = list(zip(old.connected_sources, copy.connected_sources, strict=False)) if copy else []
        if copy and not any(a.info.conflicts_with(b.info) for a, b in sources) and self._bodies_agree(old, copy):
            for pair in sources if not isinstance(old.descriptor, L.WriteStateDescriptor) else sources[1:]:
                self._require_equal(*pair)
            self._take_as_given(old, copy)
        else:
            self.unchecked.append(Rewrite(self._name, (old.path,), "it has state or draws random values"))
            self._agreeing.update({slot: new for slot, new in pairs.items() if not slot.info.conflicts_with(new.info)})

    def _require_equal(self, old: OutputSlot, new: OutputSlot) -> None:
        if self._agreeing.get(old) is new or (old.const_tensor and old.const_tensor == new.const_tensor):
            return
        cone = self._cone([old])
        read = {source.layer for layer in cone for source in layer.connected_sources}
        suspects = [layer for layer in self._changed if layer in cone or layer in read]
        proven = [layer for layer in suspects if self._changed[layer]]
        if found := self._difference({old: new}):
            culprit = next(iter([*proven, *suspects]), old.layer)
            raise self._error(culprit, self._changed.get(culprit) or found)
        if proven and proven[-1] is suspects[-1] and self._counterpart(old) is new:
            reason = f"its result differs and no later change makes up for that, but {old.name!r} did not show it"
            self.unchecked.append(Rewrite(self._name, (proven[-1].path,), reason))
        if old not in self._agreeing:
            self._agree({old: new})

    def _agree(self, pairs: _Pairs) -> None:
        for layer in self._cone(pairs):
            self._changed.pop(layer, None)
        self._agreeing.update(pairs)

    def _cone(self, results: Iterable[OutputSlot]) -> set[Layer]:
        """The layers behind some tensors, back to those that agree."""
        cone, pending = set(), [slot.layer for slot in results]
        while pending:
            if (layer := pending.pop()) not in cone:
                cone.add(layer)
                pending += [source.layer for source in layer.connected_sources if source not in self._agreeing]
        return cone

    def _difference(self, pairs: _Pairs) -> Counterexample | None:
        """Search for inputs on which some tensors differ from their counterparts.

        A change that does not fail on its own layers relies on what feeds them, so those are taken in, ever more.
        """
        inside, steps = {layer for layer in self._cone(pairs) if not self._is_given(layer)}, 1
        while True:
            old = Region(pairs, lambda slot: slot.layer not in inside and slot.const_tensor is None)  # noqa: B023
            wider = _with_producers(inside, steps)
            try:
                new = self._new_side(old, pairs, is_last=wider == inside)
                found = new and self._known.run(Experiment(old.network, new, self._tolerance), self._before, old.inputs)
            except UnrunnableError as error:
                self.unchecked.append(Rewrite(self._name, tuple({slot.layer.path for slot in pairs}), str(error)))
                return None
            if new and (not found or wider == inside or reproduces(found, self._rewrite, self._tolerance)):
                return found or None
            inside, steps = wider, steps * 2

    def _new_side(self, old: Region, pairs: _Pairs, is_last: bool) -> INetwork | None:
        """Cut the new layers out at the same tensors, and give both sides their outputs. None if they read more."""
        new = Region([], lambda _: False)
        for name, tensor in old.inputs.items():
            layer = new.network.add_layer(old.network.inputs[name].descriptor, name=name)
            if new.copies.setdefault(self._agreeing[tensor], layer.output) is not layer.output and not is_last:
                return None
        for tensor, counterpart in pairs.items():
            old.network.add_output(tensor.name, old.copies[tensor])
            new.network.add_output(tensor.name, new.copy_of(counterpart))
        if new.inputs and not is_last:
            return None
        for name, tensor in new.inputs.items():  # the network's own, which the old layers did not read
            old.network.add_input(name, tensor.info)
            old.inputs[name] = self._before.inputs[tensor.layer.name].output
        return new.network

    def _error(self, culprit: Layer, found: Counterexample) -> VerificationError:
        found = shrink(found, self._rewrite, self._tolerance)
        message = (
            f"{self._name} changes the result of {culprit.type_name} {culprit.path!r} ({culprit.origin}): "
            f"{found.symptom}. Mend it. {_IF_ON_PURPOSE} This error's `inputs` show the fault on its `reproducer`:\n"
            f"{found.network}"
        )
        return VerificationError(message, self._name, [culprit.path], found.network, found.trial.inputs)


_IF_ON_PURPOSE = "If that is on purpose, give it a `tolerance`; with `math.inf` it is not checked."


def interface_difference(before: INetwork, after: INetwork) -> str | None:
    """Describe the first input or output that keeps two networks from being compared. Further outputs do not."""
    sides = {"input": (before.input_infos, after.input_infos), "output": (before.output_infos, after.output_infos)}
    for kind, (old, new) in sides.items():
        for name in old if kind == "output" else old | new:
            if name not in old or name not in new or old[name].conflicts_with(new[name]):
                return f"the {kind} {name!r} from {old.get(name, 'nothing')} to {new.get(name, 'nothing')}"
    return None


def _with_producers(layers: set[Layer], steps: int) -> set[Layer]:
    """Add what feeds some layers, that many steps back, but no layer with state."""
    found = latest = layers
    for _ in range(steps):
        producers = {source.layer for layer in latest for source in layer.connected_sources}
        latest = {layer for layer in producers - found if layer.computes and not is_stateful(layer)}
        found = found | latest
    return found
