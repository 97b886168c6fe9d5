"""Strategies: visitors that walk a network layer by layer."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from netwright.core.errors import InvalidArgumentError, require
from netwright.core.graph.boundary import ConstantDescriptor
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.layer import Layer
from netwright.core.progress import counted
from netwright.core.types.data_type import Array

if TYPE_CHECKING:
    from netwright.core.graph.network import INetwork

VISITED_KINDS = "_visited_kinds"
"""The attribute in which `@visit` marks a method."""


class IStrategy(ABC):
    """A visitor of layers. Pass an instance to `network.execute_strategy`. Only `execute_strategy` has to be written.

    Example:
        >>> class Printer(nw.IStrategy):
        ...     def execute_strategy(self, layer, descriptor, constants, name, binding_id):
        ...         print(layer.type_name, list(constants))
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", L.fully_connected(network.add_input("x", nw.TensorInfo((1, 3))), np.eye(3)))
        >>> network.execute_strategy(Printer())
        Input []
        Constant ['value']
        FullyConnected ['weights']
        Output []
    """

    visits_cycles: ClassVar[bool] = False
    """Whether to visit a network with a cycle, in the best order there is, rather than refuse it."""
    progress_label: ClassVar[str] = ""
    """What a display of progress calls the work."""

    needs_producers_first: ClassVar[bool] = False
    """Whether it relies on the order of the layers, so that `reverse=True` is refused."""
    has_handlers: ClassVar[bool] = False
    """Whether it calls the methods that `@visit` marks, as a Visitor does."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in vars(cls).items():
            is_lost = inspect.isfunction(member) and hasattr(member, VISITED_KINDS) and not cls.has_handlers
            require(not is_lost, f"{cls.__name__}.{name} can never be called; `@visit` needs a subclass of Visitor")

    def traverse_network(self, network: INetwork, nested: bool, reverse: bool) -> Any:
        """Make the three calls below, for `network.execute_strategy`. A base class may set up its own state here."""
        name = type(self).__name__
        require(not (reverse and self.needs_producers_first), f"{name} needs producers first; leave out `reverse`")
        self.start_strategy(network)
        _visit(self, network, nested, reverse)
        return self.finish_strategy()

    def start_strategy(self, network: INetwork) -> None:  # noqa: B027  (optional)
        """Prepare to visit `network`. It is called once, before the first layer."""

    @abstractmethod
    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        """Visit one layer. It is called for each, after the layers that feed it.

        Args:
            layer: The layer, in its graph.
            descriptor: Its type and parameters.
            constants: The arrays of its constant inputs, by slot name. A Constant layer has its own under "value".
            name: The layer's name.
            binding_id: The number of an Input or Output layer, and None for any other.
        """

    def finish_strategy(self) -> Any:
        """Give the result of `network.execute_strategy`. It is called once, after the last layer."""
        return None


def _visit(strategy: IStrategy, network: INetwork, nested: bool, reverse: bool) -> None:
    def visit_bodies(layer: Layer) -> None:
        for body in list(layer.bodies.values())[:: -1 if reverse else 1] if nested and layer in network else ():
            _visit(strategy, body, nested, reverse)

    layers = network._editor.order()[0] if strategy.visits_cycles else network.layers
    for layer in counted(layers[::-1] if reverse else layers, "layers"):
        if reverse:
            visit_bodies(layer)
        if layer in network:
            strategy.execute_strategy(layer, layer.descriptor, LayerConstants(layer), layer.name, layer.binding_id)
        if nested and not reverse:
            visit_bodies(layer)


def refuse_changed_arguments(
    layer: Layer, descriptor: BaseDescriptor, constants: Mapping[str, Array], name: str, binding_id: int | None
) -> None:
    """Raise if a subclass has passed on something other than the layer's own, which the strategy would ignore.

    A strategy that honours an argument passes the layer's own here.
    """
    if descriptor is not layer.descriptor and descriptor != layer.descriptor:
        changed = "descriptor"
    elif (name, binding_id) != (layer.name, layer.binding_id):
        changed = "name" if name != layer.name else "binding_id"
    elif not isinstance(constants, LayerConstants) and _has_other_arrays(constants, LayerConstants(layer)):
        changed = "constants"
    else:
        return
    raise InvalidArgumentError(
        f"{layer}: this strategy cannot take another `{changed}` for a layer; edit a `copy()` of the network, and "
        "give it that"
    )


def _has_other_arrays(given: Mapping[str, Array], own: Mapping[str, Array]) -> bool:
    return any(array is not own.get(slot) for slot, array in given.items())


class LayerConstants(Mapping[str, Array]):
    """A layer's constant inputs. Weights in a file are read only if a strategy asks for them."""

    def __init__(self, layer: Layer) -> None:
        if isinstance(layer.descriptor, ConstantDescriptor):
            self._tensors = {"value": layer.descriptor.tensor}
        else:
            inputs = zip(layer.inputs, layer.sources, strict=True)
            self._tensors = {slot.name: t for slot, s in inputs if s is not None and (t := s.const_tensor) is not None}

    def __getitem__(self, name: str) -> Array:
        return self._tensors[name].array

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return repr(self._tensors)
