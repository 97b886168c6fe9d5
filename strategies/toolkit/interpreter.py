"""Carries a value of the user's choice along each tensor."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

from netwright import layers as L
from netwright.core import Array, BaseDescriptor, INetwork, InvalidArgumentError, Layer, OutputSlot, require
from netwright.core.graph.strategy import LayerConstants, refuse_changed_arguments
from netwright.strategies.toolkit.visitor import Kind, Visitor, takes


@attrs.frozen
class _Frame:
    """The state of the visit to one network or body."""

    given: Mapping[Layer, Any]
    """The Input layers that have their values already."""
    values: dict[OutputSlot, Any] = attrs.Factory(dict)
    reads: Counter[OutputSlot] = attrs.Factory(Counter)
    results: dict[str, Any] = attrs.Factory(dict)


class Interpreter(Visitor):
    """A `Visitor` whose methods also get a value for each input slot, and return one for each output.

    An input that is not connected has None, and a handler may leave out those at the end. For a layer with several
    outputs, a tuple or a list has a value for each, and anything else serves for them all. A value is let go after its
    last use. The result is a dict of the outputs' values by name.

    Example:
        >>> class Depth(nw.Interpreter):
        ...     def default(self, layer, *inputs):
        ...         return max((each for each in inputs if each is not None), default=0) + layer.computes
        >>> nw.trace(lambda x: np.exp(x) + x, x=nw.TensorInfo((3,))).execute_strategy(Depth())
        {'output': 2}
    """

    needs_producers_first = True
    _frames: tuple[_Frame, ...] = ()

    def default(self, layer: Layer, *inputs: Any) -> Any:
        """Give the value of a layer that has no handler, Input and Constant layers included. By default it is None."""

    def merge(self, layer: Layer, *values: Any) -> Any:
        """Give one output's value for an If or a Loop, from the `values` that it may have. By default, `default` does.

        Those are the result of each branch; or a loop's value at the start, if it has one, and after one iteration.
        """
        return self.default(layer, *values)

    def interpret(self, body: INetwork, *inputs: Any) -> list[Any]:
        """Visit a `body` whose first inputs have the values `inputs`, and return the values of its outputs in order."""
        return self._interpret(body, dict(zip(body.inputs, inputs, strict=False)))

    def traverse_network(self, network: INetwork, nested: bool, reverse: bool) -> Any:
        with self._in_frame({}):
            return super().traverse_network(network, False, reverse)  # a body is visited with the layer that holds it

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        refuse_changed_arguments(layer, descriptor, constants, name, binding_id)
        frame = self._frames[-1]
        if any(source not in frame.values for source in layer.connected_sources):
            raise InvalidArgumentError(
                f"an input of {layer} has no value: {type(self).__name__} must pass every layer on, and must not edit "
                "the network that it visits"
            )
        inputs = [None if source is None else frame.values[source] for source in layer.sources]
        if isinstance(descriptor, L.OutputDescriptor):
            frame.results[name] = self._output(layer, *inputs)
        else:
            results = [frame.given[layer]] if layer in frame.given else self._evaluate(layer, inputs)
            frame.values.update({slot: each for slot, each in zip(layer.outputs, results, strict=True) if slot.is_used})
        for source in layer.connected_sources:
            frame.reads[source] += 1
            if frame.reads[source] == source.consumer_count:
                del frame.values[source], frame.reads[source]

    def finish_strategy(self) -> Any:
        return self._frames[-1].results

    @contextmanager
    def _in_frame(self, given: Mapping[Layer, Any]) -> Iterator[_Frame]:
        outer = self._frames
        self._frames = (*outer, _Frame(given))
        try:
            yield self._frames[-1]
        finally:
            self._frames = outer

    def _interpret(self, body: INetwork, given: Mapping[Layer, Any]) -> list[Any]:
        with self._in_frame(given) as frame:
            for layer in body.layers:
                self.execute_strategy(layer, layer.descriptor, LayerConstants(layer), layer.name, layer.binding_id)
            return list(frame.results.values())

    def _fallback(self, layer: Layer) -> Callable[..., Any]:
        has_bodies = isinstance(layer.descriptor, L.IfDescriptor | L.LoopDescriptor)
        return self._through_bodies if has_bodies else self.default

    def _through_bodies(self, layer: Layer, *inputs: Any) -> Any:
        if isinstance(loop := layer.descriptor, L.LoopDescriptor):
            starts, count = inputs[2:], loop.carried_count  # after the trip count and the condition
            _, *ends = self._interpret(loop.body, dict(zip(loop.body.inputs[1:], starts, strict=True)))
            choices = [*zip(starts[:count], ends, strict=False), *zip(ends[count:])]
        else:
            choices = list(zip(*(self.interpret(body, *inputs[1:]) for body in layer.bodies.values()), strict=True))
        results = [self.merge(layer, *each) for each in choices]
        return results[0] if len(results) == 1 else results

    def _output(self, layer: Layer, value: Any) -> Any:
        """Give an Output layer's value: that of its source, unless the network's outputs have a handler."""
        is_handled = L.OutputDescriptor in self._handlers and layer.network.owner is None
        return self._call(self.handler_of(layer), layer, value) if is_handled else value

    def _evaluate(self, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        """Call a layer's method, and return a value for each output."""
        method, count = self.handler_of(layer), len(layer.outputs)
        result = self._call(method, layer, *self._fitted(method, layer, inputs))
        if count <= 1 or type(result) not in (tuple, list):
            return self._shared(layer, result)
        name = self._name_of(method)
        require(len(result) == count, f"{name} returns {len(result)} values for {layer}, which has {count} outputs")
        return list(result)

    def _shared(self, layer: Layer, result: Any) -> Sequence[Any]:
        """Give each output the one value that a method has returned."""
        return [result] * len(layer.outputs)

    def _fitted(self, method: Callable[..., Any], layer: Layer, inputs: list[Any]) -> list[Any]:
        """Leave out the unconnected inputs at the end, if the method has no parameters for them."""
        function, others = (method.__func__, 2) if inspect.ismethod(method) else (method, 1)
        for count in range(len(inputs), -1, -1):
            if takes(function, others + count):
                return inputs[:count]
            if count and layer.sources[count - 1] is not None:
                break
        raise InvalidArgumentError(
            f"{self._name_of(method)} cannot take the inputs of {layer}; give it the parameters "
            f"({', '.join(['self', 'layer', *layer.inputs.names])}), or `*inputs`"
        )

    @classmethod
    def _check_handler(cls, name: str, kind: Kind) -> None:
        method = getattr(cls, name)
        slots = kind.input_slots if isinstance(kind, type) and not kind.__subclasses__() else None
        least = slots.required if slots else 0
        most = len(slots.names) if slots and not slots.variadic else least + len(inspect.signature(method).parameters)
        if not any(takes(method, 2 + count) for count in range(least, most + 1)):
            names = ["self", "layer", *(slots.names if slots and not slots.variadic else ["*inputs"])]
            raise InvalidArgumentError(f"{cls.__name__}.{name} can never be called; give it ({', '.join(names)})")
