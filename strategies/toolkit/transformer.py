"""Builds a new network from an old one, layer by layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from netwright import layers as L
from netwright.core import (
    BaseDescriptor,
    INetwork,
    InvalidArgumentError,
    Layer,
    Operand,
    OutputSlot,
    TensorInfo,
    require,
)
from netwright.core.graph.editor import editor_of
from netwright.core.graph.fields import replace_held
from netwright.core.graph.reconnection import recording_added
from netwright.core.types.tensor import as_const_tensor
from netwright.strategies.toolkit.interpreter import Interpreter
from netwright.strategies.toolkit.new_network import NewNetwork


class Transformer(Interpreter):
    """An `Interpreter` whose values are the slots of a new network, which is its result. The old one is not changed.

    A handler builds on its inputs, and returns what stands for the layer's outputs, in any type. The layer that gives
    them takes the old one's name, and all that it adds take its scope and metadata and record it as their provenance.
    Bodies are transformed too. Copies that nothing reads any more are dropped.

    Example:
        >>> class Doubled(nw.Transformer):
        ...     @nw.visit(L.ActivationDescriptor)
        ...     def activation(self, layer, x):
        ...         return self.default(layer, x * 2)
        >>> network = nw.trace(L.relu, x=nw.TensorInfo((2,))).execute_strategy(Doubled())
        >>> nw.compile(network)([-1, 3]).tolist()
        [0.0, 6.0]
    """

    tolerance: float = 0.0
    """For a transformer that changes results on purpose: the error that `verify=True` allows, as for a rule."""
    counterparts: dict[OutputSlot, OutputSlot]
    """What each tensor of the latest network has become, in bodies too."""
    _successors: tuple[NewNetwork, ...] = ()

    @property
    def new_network(self) -> INetwork:
        """The network or the body that is being built."""
        require(self._successors, "there is a `new_network` only during `network.execute_strategy`")
        return self._successors[-1].network

    def default(self, layer: Layer, *inputs: Operand | None) -> Any:
        """Add a copy of `layer` that reads `inputs`, and return its slot, or a tuple if it has not just one."""
        copy = self._successors[-1].copy(layer, self._with_new_bodies(layer, inputs), inputs)
        return copy.output if len(copy.outputs) == 1 else tuple(copy.outputs)

    def traverse_network(self, network: INetwork, nested: bool, reverse: bool) -> Any:
        self.counterparts = {}
        with self._building(network):
            return super().traverse_network(network, nested, reverse)

    def finish_strategy(self) -> Any:
        successor = self._successors[-1]
        for name, other in successor.old.other_signatures.items():
            successor.network.other_signatures[name] = self._transformed(other, ())
        return successor.finish()

    @contextmanager
    def _building(self, old: INetwork) -> Iterator[NewNetwork]:
        outer = self._successors
        self._successors = (*outer, NewNetwork(old))
        try:
            yield self._successors[-1]
        finally:
            self._successors = outer

    def _transformed(self, old: INetwork, infos: Sequence[TensorInfo]) -> INetwork:
        """Transform another signature, or else a body, whose inputs go to no handler and have the types `infos`."""
        with self._building(old) as successor:
            given = {}
            for layer, info in zip(old.inputs, infos, strict=False):
                own = layer.descriptor if info == layer.output.info else layer.descriptor.with_changes(info=info)
                given[layer] = self.counterparts[layer.output] = successor.copy(layer, own, ()).output
            self._interpret(old, given)
            return successor.finish()

    def _with_new_bodies(self, layer: Layer, inputs: Sequence[Operand | None]) -> BaseDescriptor:
        def transformed(body: INetwork) -> INetwork:
            infos = list(body.input_infos.values())
            if isinstance(layer.descriptor, L.IfDescriptor | L.LoopDescriptor):
                # The body's inputs are the layer's last ones, after a loop's own counter.
                for place in range(isinstance(layer.descriptor, L.LoopDescriptor) - len(infos), 0):
                    infos[place] = _retyped(infos[place], layer.source(place).info, inputs[place])
            return self._transformed(body, infos)

        return replace_held(layer.descriptor, INetwork, transformed) if layer.bodies else layer.descriptor

    def _fallback(self, layer: Layer) -> Callable[..., Any]:
        return self.default

    def _output(self, layer: Layer, value: Any) -> Any:
        with recording_added(self.new_network) as added:
            result = super()._output(layer, value)
            if layer.name not in editor_of(self.new_network).outputs:  # or its handler has called `default`
                self._successors[-1].copy(layer, layer.descriptor, [self._slot(layer, result, layer.source().info)])
        self._successors[-1].record(layer, added, [], type(self).__name__)

    def _evaluate(self, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        with recording_added(self.new_network) as added:
            returned = super()._evaluate(layer, inputs)
            results = [self._slot(layer, each, old.info) for each, old in zip(returned, layer.outputs, strict=True)]
        self._successors[-1].record(layer, added, results, type(self).__name__)
        self.counterparts.update(zip(layer.outputs, results, strict=True))
        return results

    def _shared(self, layer: Layer, result: Any) -> Sequence[Any]:
        name = self._name_of(self.handler_of(layer))
        require(len(layer.outputs) < 2, f"{name} must return a tuple for {layer}, with a slot for each of its outputs")
        is_one_slot = type(result) in (tuple, list) and len(result) == 1 and isinstance(result[0], OutputSlot)
        return super()._shared(layer, result[0] if is_one_slot else result)  # as `if_else` and `apply_many` return it

    def _slot(self, layer: Layer, result: Any, old: TensorInfo) -> OutputSlot:
        """Check what a handler has returned, and make a constant of an array."""
        if isinstance(result, OutputSlot) and result.network is self.new_network:
            return result
        try:
            return self.new_network.add_constant(as_const_tensor(result, old))
        except InvalidArgumentError:
            what = "a tensor of another network" if isinstance(result, OutputSlot) else f"{result!r:.80}"
            raise InvalidArgumentError(
                f"{self._name_of(self.handler_of(layer))} returns {what} for {layer}; return a slot that is built on "
                "its inputs, an array, or `self.default(layer, *inputs)` to keep the layer"
            ) from None


def _retyped(own: TensorInfo, old: TensorInfo, argument: Operand | None) -> TensorInfo:
    """The type of a body's input, once its argument is no longer `old`. Sizes that are as before keep their names."""
    if not isinstance(argument, OutputSlot) or (new := argument.info) == old:
        return own
    if new.rank != old.rank:
        return new.without_elements()
    return new.with_shape(mine if a == b else b for mine, a, b in zip(own.shape, old.shape, new.shape, strict=True))
