"""Calls a method for each layer, chosen by the layer's class, traits or family."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from netwright.core import Array, BaseDescriptor, Family, InvalidArgumentError, IStrategy, Layer, Trait, require
from netwright.core.graph.strategy import VISITED_KINDS, refuse_changed_arguments

Kind = type[BaseDescriptor] | Trait | Family
F = TypeVar("F", bound=Callable[..., Any])


def visit(*kinds: Kind) -> Callable[[F], F]:
    """Make a method of a `Visitor`, an `Interpreter` or a `Transformer` the handler of some layers.

    Args:
        kinds: Descriptor classes or their bases, traits or families. `Trait.A | Trait.B` asks for both.
    """
    usage = "write @visit(L.Convolution2dDescriptor), or give a base class, a Trait or a Family"
    require(kinds, f"`visit` needs to know which layers the method is for; {usage}")
    for kind in kinds:
        is_class = isinstance(kind, type) and issubclass(kind, BaseDescriptor)
        require(is_class or (isinstance(kind, Trait | Family) and kind), f"`visit` cannot take {kind!r:.80}; {usage}")

    def mark(method: F) -> F:
        require(inspect.isfunction(method), f"`visit` decorates a plain method, not {method!r:.80}")
        earlier = sys._getframe(1).f_locals.get(method.__name__)  # in the body of the class
        is_hidden = hasattr(earlier, VISITED_KINDS) and getattr(earlier, "__qualname__", "") == method.__qualname__
        require(not is_hidden, f"two handlers are called {method.__qualname__}, so the first is lost; rename one")
        setattr(method, VISITED_KINDS, (*getattr(method, VISITED_KINDS, ()), *kinds))
        return method

    return mark


class Visitor(IStrategy):
    """A strategy that calls the handler for each layer's kind, or else `default`. `@visit` marks the handlers.

    The nearest descriptor class wins, then the most traits, then the family. Of equals, a subclass's handler wins over
    its parent's, and then the first. A handler that could never be called is an error when its class is defined.

    Example:
        >>> class Printer(nw.Visitor):
        ...     @nw.visit(nw.Trait.ELEMENTWISE)
        ...     def elementwise(self, layer):
        ...         print(layer.name)
        >>> nw.trace(lambda x: np.exp(x).sum() * 2, x=nw.TensorInfo((3,))).execute_strategy(Printer(), reverse=True)
        multiply#1
        exp#1
    """

    has_handlers = True
    _handlers: ClassVar[dict[Kind, str]] = {}
    """The name of each kind's method, in the order of their precedence among equals."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._handlers, marked = {}, set[str]()
        for base in cls.__mro__:
            for kind, name in _own_handlers(base).items():
                if name not in marked:  # an override that is marked again has only its new kinds
                    cls._handlers.setdefault(kind, name)
            marked.update(_own_handlers(base).values())
        for kind, name in cls._handlers.items():
            cls._check_handler(name, kind)

    def default(self, layer: Layer) -> Any:
        """Visit a layer that has no handler. By default it does nothing."""

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        refuse_changed_arguments(layer, descriptor, constants, name, binding_id)
        self._call(self.handler_of(layer), layer)

    def handler_of(self, layer: Layer) -> Callable[..., Any]:
        """Find the method that is called for `layer`: a handler, or `default`."""
        descriptor, handlers = layer.descriptor, self._handlers
        traits = (kind for kind in handlers if isinstance(kind, Trait) and kind in descriptor.traits)
        classes = (each for each in type(descriptor).__mro__ if each is not BaseDescriptor)
        for kind in (*classes, *sorted(traits, key=len, reverse=True), descriptor.family, BaseDescriptor):
            if kind in handlers:
                method: Callable[..., Any] = getattr(self, handlers[kind])
                return method
        return self._fallback(layer)

    def _fallback(self, layer: Layer) -> Callable[..., Any]:
        return self.default

    def _name_of(self, method: Callable[..., Any]) -> str:
        return f"{type(self).__name__}.{method.__name__}"

    def _call(self, method: Callable[..., Any], layer: Layer, *values: Any) -> Any:
        try:
            return method(layer, *values)
        except Exception as error:
            error.add_note(f"raised by {self._name_of(method)} at {layer} ({layer.origin})")
            raise

    @classmethod
    def _check_handler(cls, name: str, kind: Kind) -> None:
        if not takes(getattr(cls, name), 2):
            raise InvalidArgumentError(
                f"{cls.__name__}.{name} can never be called: a Visitor's handler takes (self, layer). For a value for "
                "each input, subclass Interpreter or Transformer"
            )


@functools.lru_cache(1024)  # it is asked for each layer
def takes(function: Callable[..., Any], count: int) -> bool:
    """Tell whether a function can be called with so many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _own_handlers(cls: type) -> dict[Kind, str]:
    """The handlers that one class defines."""
    reserved = {name for base in cls.__mro__ if base.__module__.startswith(f"{__package__}.") for name in dir(base)}
    handlers: dict[Kind, str] = {}
    for name, member in vars(cls).items():
        for kind in getattr(member, VISITED_KINDS, ()) if inspect.isfunction(member) else ():
            require(
                name not in reserved, f"{cls.__name__}.{name} has another job, and cannot be a handler too; rename it"
            )
            require(
                handlers.setdefault(kind, name) == name,
                f"{cls.__name__}.{name} can never be called for {getattr(kind, '__name__', kind)}, since "
                f"`{handlers[kind]}` handles that too; join the two",
            )
    return handlers
