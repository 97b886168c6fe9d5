"""Declares a layer type in one place: its parameters, slots, facts and the rule for its output types."""

import functools
import importlib
import inspect
import re
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, Flag, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import attrs
import numpy as np

from netwright.core.errors import InvalidArgumentError, not_found, require
from netwright.core.graph.fields import with_converters
from netwright.core.types.data_type import Array, DataType
from netwright.core.types.dims import UNKNOWN, Dim, product
from netwright.core.types.layout import Permutation, inverse, other_layout
from netwright.core.types.tensor import TensorInfo

if TYPE_CHECKING:
    from netwright.core.graph.slots import OutputSlot

D = TypeVar("D", bound="BaseDescriptor")

_registered: dict[str, type["BaseDescriptor"]] = {}


class Trait(Flag):
    """What rules and backends may assume about a layer without knowing its type."""

    NONE = 0
    ELEMENTWISE = auto()
    """Each output element depends only on the input elements at the same place, after broadcasting."""
    COMMUTATIVE = auto()
    """The two inputs may be swapped."""
    REARRANGES = auto()
    """Output elements are copies of elements of the first input, whatever their type. It needs no `requantize`."""
    JOINS = auto()
    """It sets its inputs side by side, or beside a fill value, and changes no real number: Concat, Stack, Pad."""
    STATEFUL = auto()
    """Running it has an effect, or gives another result each time: it is never folded, merged or dropped."""
    ALONG_AXIS = auto()
    """It works along the axis of its first input that its field `axis` names, and treats all other axes alike."""
    HAS_LAYOUT = auto()
    """Its field `layout` tells where the channels of its first input and its outputs are. Either layout will do."""
    QUANTIZABLE = auto()
    """Given quantized inputs and its field `requantize`, it does the work of Dequantize, itself and Quantize."""
    CONVERTS_QUANTIZATION = auto()
    """It only adds, drops or changes a quantization. That is elementwise, but for scales that differ along an axis."""
    TOLERATES_FLOAT16 = auto()
    """Its results stay useful in float16. A layer that `REARRANGES` or `JOINS` need not say so."""
    DISCONTINUOUS = auto()
    """It is a function that jumps, as `floor` does, so that a rounded input may give quite another result."""
    CHOOSES = auto()
    """It picks among values by their rank, as ArgMinMax does, so that a near tie may go either way."""
    ASSOCIATIVE = auto()
    """Nested layers with these parameters may be regrouped: `f(f(a, b), c)` is `f(a, f(b, c))`, but for rounding."""


class Family(Enum):
    """The kind of work that a layer does. Pictures give each family a colour, and show its value in their legend."""

    CONVOLUTION = "convolution"
    MATRIX = "matrix, attention"
    NORMALIZATION = "normalization"
    ACTIVATION = "activation"
    ARITHMETIC = "arithmetic"
    REDUCTION = "pooling, reduction"
    MOVEMENT = "shape, movement"
    CONTROL = "control, recurrence"
    CONVERSION = "conversion"
    OTHER = "other"


@attrs.frozen(kw_only=True)
class WeightedSum:
    """Declares that a layer's one output is a sum of its first input times weights, plus a bias.

    Channel `c` of the output is `bias[c]` plus a linear function of slice `c` of the weights, with no activation after
    it. So scaling that slice and `bias[c]` scales the channel. Negative axes count from the end.
    """

    output_axis: int
    """The axis of the weights that has a slice for each output channel."""
    input_axis: int | None
    """The axis of the weights that runs over a group's input channels. None if each input channel is a group."""
    groups: int = 1
    """With an `input_axis`: input and output channels form this many runs, and each run reads only its own."""
    channel_axis: int = -1
    """The axis of the channels in the first input and in the output."""
    weights: str = "weights"
    """The input slot that holds the weights."""
    bias: str | None = "bias"
    """The input slot that holds a value for each output channel. None if the layer has no such slot."""


class Counterpart(NamedTuple):
    """What `commute` returns: a layer that does the same work on transposed data. Inputs go by their index."""

    descriptor: "BaseDescriptor"
    inputs: Sequence[int] = (0,)
    """The inputs that are transposed, after broadcasting to the permutation's rank. Others are read as they are."""
    removed_axes: Sequence[int] = ()
    """The axes of the original's data that its outputs lack. What remains of them is transposed alike."""
    lists: Sequence[int] = ()
    """The inputs that have an entry for each axis of the data, and are reordered with it."""
    dropped: Sequence[int] = ()
    """The constant inputs whose values are now among the fields of `descriptor`."""


@attrs.frozen
class InputSlots:
    """A layer type's input slots, read from the signature of its `infer`."""

    names: tuple[str, ...]
    required: int
    variadic: str | None
    variadic_optional: bool

    @classmethod
    def of(cls, infer: Callable[..., Any]) -> Self:
        """Read the slots from the parameters of an `infer` method."""
        parameters = list(inspect.signature(infer).parameters.values())[1:]
        named = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        rest = next((p for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        return cls(
            tuple(p.name for p in named),
            sum(p.default is p.empty for p in named),
            rest.name if rest else None,
            rest is not None and "None" in str(rest.annotation),
        )

    def names_for(self, count: int) -> tuple[str, ...]:
        """The names of the slots of a layer that is given `count` inputs."""
        extra = count - len(self.names)
        if extra > 0 and not self.variadic:
            raise InvalidArgumentError(f"it takes the inputs ({', '.join(self.names)}), but was given {count}")
        return self.names + tuple(f"{self.variadic}_{index}" for index in range(extra))

    def is_optional(self, index: int) -> bool:
        """Whether the slot at `index` may stay unconnected."""
        return self.required <= index if index < len(self.names) else self.variadic_optional


class BaseDescriptor:
    """A layer's type and parameters. Subclass it under `@layer_type`, declare fields, and write `infer`.

    Example:
        >>> @nw.layer_type("example.Cube")
        ... class CubeDescriptor(nw.BaseDescriptor):
        ...     traits = nw.Trait.ELEMENTWISE
        ...     def infer(self, input):
        ...         return input
        ...     def expand(self, input):
        ...         return input * input * input
        >>> L.apply(CubeDescriptor(), nw.INetwork().add_input("x", nw.TensorInfo((4,)))).layer
        <example.Cube 'cube#1'>
    """

    type_name: ClassVar[str]
    """The name that `layer_type` gave the class."""
    input_slots: ClassVar[InputSlots]
    family: ClassVar[Family] = Family.OTHER
    """The kind of work that it does, which gives its colour in pictures."""
    parameter_inputs: ClassVar[tuple[str, ...]] = ()
    """The optional inputs that a field of the same name can stand for. A constant there moves into the field."""
    position_inputs: ClassVar[tuple[str, ...]] = ()
    """The floating-point inputs that say where to read. They are never quantized, or narrowed to float16."""
    reads_undeclared: ClassVar[bool] = False
    """Whether `infer` takes inputs whose type is not declared."""
    is_placeholder: ClassVar[bool] = False
    """Whether edits ask `resolve_placeholder` for the layers that it holds the place of."""
    __attrs_attrs__: ClassVar[Any]

    @property
    def traits(self) -> Trait:
        """What may be assumed about the layer. Override it with a class attribute, or with a property."""
        return Trait.NONE

    @property
    def weighted_sum(self) -> WeightedSum | None:
        """Where the weights and their channels are, if the layer is such a sum. Override it like `traits`."""
        return None

    def output_names(self) -> tuple[str, ...]:
        """The names of the output slots. By default there is one, called "output"."""
        return ("output",)

    def default_name(self) -> str:
        """What a layer is called, with a number, when it is given no name."""
        return _snake_case(self.type_name)

    def infer(self, *args: Any, **kwargs: Any) -> TensorInfo | Sequence[TensorInfo]:
        """Return the outputs' types for the inputs' types, or raise a `NetwrightError` if those do not fit.

        The parameters name the input slots. One that defaults to None is optional, and `*name` takes
        any number. Sizes may be symbolic: refuse only what is certainly wrong.
        """
        raise InvalidArgumentError(f"{type(self).__name__} has no rule for its output types; define `infer`")

    def propagate(self, *args: Any, **kwargs: Any) -> Array | Sequence[Array] | None:
        """Compute the values of small integer outputs, from object arrays of the inputs' ints and dimensions.

        This is how a shape that the network computes stays known. None, the default, means that it does not.
        """
        return None

    def expand(self, *args: Any, **kwargs: Any) -> "OutputSlot | Sequence[OutputSlot] | None":
        """Build the same result from other layers, given the input slots' sources; None if it cannot."""
        return None

    def multiply_adds(self, *inputs: Any, **kwargs: Any) -> Dim:
        """How many multiply-adds the layer's definition calls for, given the same input types as `infer`.

        By default a `weighted_sum` uses a slice of its weights once for each output element, and others count 0.
        """
        if (weighted := self.weighted_sum) is None:
            return 0
        sizes = list(inputs[self.input_slots.names.index(weighted.weights)].shape)
        del sizes[weighted.output_axis]
        return self.output_infos(inputs)[0].size * product(sizes)

    def commute(self, permutation: Permutation, *inputs: Any, **kwargs: Any) -> Counterpart | None:
        """The layer that does the same on data transposed by `permutation`, or None if there is none.

        `inputs` are the types that `infer` gets, before the transpose. By default the answer follows from the traits.
        """
        fields: Any = self
        if self.traits & (Trait.ELEMENTWISE | Trait.CONVERTS_QUANTIZATION):
            return Counterpart(self, range(len(inputs)))
        if Trait.ALONG_AXIS in self.traits:
            return Counterpart(self.with_changes(axis=inverse(permutation)[fields.axis]))
        if Trait.HAS_LAYOUT in self.traits and len(permutation) >= 2:
            other = other_layout(fields.layout)
            if permutation == fields.layout.permutation_to(other, len(permutation)):
                return Counterpart(self.with_changes(layout=other))
        return None

    def resolve_placeholder(self, *inputs: "OutputSlot | None") -> "Sequence[OutputSlot | None] | None":
        """Build the layers that a placeholder waits to become. If it cannot yet, add none and return None."""
        return None

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy with other values for some fields, which `changes` gives by name."""
        fields = {field.alias: getattr(self, field.name) for field in attrs.fields(type(self))}
        if unknown := sorted(changes.keys() - fields.keys()):
            raise not_found(f"field of {type(self).__name__} called", unknown[0], fields)
        return type(self)(**fields | changes)

    @property
    def is_registered(self) -> bool:
        """Whether a file can name this descriptor's class."""
        return type(self).__qualname__ == getattr(_registered.get(self.type_name), "__qualname__", None)

    def output_infos(self, inputs: Sequence[TensorInfo | None]) -> tuple[TensorInfo, ...]:
        """Find the outputs' types for a list of `inputs`, by `infer` and `propagate`. Call this; override those."""
        require(
            self.reads_undeclared or all(info.is_declared for info in inputs if info),
            "an input comes from a StandIn without a declared type; give that layer's descriptor its `outputs`",
        )
        result = self.infer(*inputs)
        infos = [result] if isinstance(result, TensorInfo) else list(result or ())
        if len(infos) != len(self.output_names()) or not all(isinstance(info, TensorInfo) for info in infos):
            raise InvalidArgumentError(f"`infer` must return a TensorInfo for each of {self.output_names()}")
        known = [info.elements for info in inputs if info and info.elements is not None]
        if not known:
            return tuple(infos)
        # A rule that hands back its input's type says nothing about the output's values.
        infos = [i.without_elements() if any(i.elements is each for each in known) else i for i in infos]
        return tuple(self._propagated(inputs, infos))

    def __repr__(self) -> str:
        shown = [each for each in getattr(self, "__attrs_attrs__", ()) if each.repr]
        values = [(each.repr if callable(each.repr) else repr)(getattr(self, each.name)) for each in shown]
        fields = ", ".join(f"{each.name}={value}" for each, value in zip(shown, values, strict=True))
        return f"{type(self).__qualname__.rpartition('>.')[2]}({fields})"

    def _propagated(self, inputs: Sequence[TensorInfo | None], outputs: list[TensorInfo]) -> Iterable[TensorInfo]:
        if any(info.data_type.is_float for info in outputs) or not all(
            info is None or (info.is_small and not info.quantization) for info in [*inputs, *outputs]
        ):
            return outputs
        try:
            result = self.propagate(*(info and info.known_values() for info in inputs))
        except (TypeError, ValueError, IndexError, ArithmeticError):
            return outputs  # a symbolic index, say: the values are then found by running
        if result is None:
            return outputs
        return map(_with_values, outputs, [result] if len(outputs) == 1 and not isinstance(result, list) else result)


@functools.cache
def _snake_case(type_name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", type_name.rpartition(".")[2]).lower()


def _with_values(info: TensorInfo, values: Any) -> TensorInfo:
    low, high = (0, 1) if info.data_type is DataType.BOOL else info.data_type.integer_range
    elements = tuple(
        UNKNOWN if isinstance(value, int) and not low <= value <= high else value
        for value in np.asarray(values, object).ravel().tolist()
    )
    return info if all(value is UNKNOWN for value in elements) else attrs.evolve(info, elements=elements)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(attrs.field,))
def layer_type(name: str | None = None) -> Callable[[type[D]], type[D]]:
    """Make a `BaseDescriptor` subclass a layer type: a frozen attrs class whose fields are given by keyword.

    Args:
        name: What files and listings call it. Your own types take a namespace: "acme.Swish". Without a name it
            cannot be saved, which suits base classes and the private layers of a backend.
    """
    require(name is None or isinstance(name, str), 'layer_type takes a name: write @layer_type("acme.Swish")')

    def declare(cls: type[D]) -> type[D]:
        require(issubclass(cls, BaseDescriptor), f"{cls.__name__} must subclass BaseDescriptor")
        require(not callable(cls.traits), f"`traits` of {cls.__name__} must be a Trait or a property, not a method")
        require(callable(cls.output_names), f"`output_names` of {cls.__name__} must be a method that returns a tuple")
        # attrs would compile a `__repr__` for each class, which is a quarter of the time that declaring it takes.
        cls = attrs.frozen(cls, kw_only=True, slots=False, repr=False, field_transformer=with_converters)
        cls.type_name = name or cls.__name__.removesuffix("Descriptor")
        cls.input_slots = InputSlots.of(cls.infer)
        if name:
            _check_declarations(cls)
            _register(name, cls)
        return cls

    return declare


def _check_declarations(cls: Any) -> None:
    """Refuse a declaration that names a slot or a field that the class lacks. Properties cannot be checked here."""
    weighted, traits = cls.weighted_sum, cls.traits if isinstance(cls.traits, Trait) else Trait.NONE
    require(
        isinstance(weighted, WeightedSum | property | None),
        f"`weighted_sum` of {cls.__name__} must be a WeightedSum or a property",
    )
    slots = [*cls.parameter_inputs, *cls.position_inputs]
    slots += filter(None, [weighted.weights, weighted.bias]) if isinstance(weighted, WeightedSum) else []
    needs = {Trait.ALONG_AXIS: "axis", Trait.HAS_LAYOUT: "layout", Trait.QUANTIZABLE: "requantize"}
    fields = [*cls.parameter_inputs, *(field for trait, field in needs.items() if trait in traits)]
    for kind, wanted, known in (("input", slots, cls.input_slots.names), ("field", fields, attrs.fields_dict(cls))):
        for name in wanted:
            require(name in known, f"what {cls.__name__} declares needs the {kind} {name!r}; add it, or declare less")


def _register(name: str, cls: type[BaseDescriptor]) -> None:
    require(
        "." in name or cls.__module__.startswith("netwright."),
        f"the layer type {name!r} needs a namespace, as in 'acme.{name}'; plain names are Netwright's",
    )
    # Rules and backends match by class, and would take it for its parent.
    parent = next((base for base in cls.__mro__[1:] if base in _registered.values()), None)
    require(not parent, f"the layer type {name!r} cannot extend {parent}; subclass BaseDescriptor, and use `expand`")
    earlier = _registered.get(name, cls)
    # The same class may be defined again, as when a notebook cell is run twice.
    require(
        earlier.__qualname__ == cls.__qualname__,
        f"the layer type {name!r} is already {earlier.__module__}.{earlier.__qualname__}; choose another name",
    )
    _registered[name] = cls


def layer_types() -> Mapping[str, type[BaseDescriptor]]:
    """Every registered descriptor class, by type name."""
    importlib.import_module("netwright.layers")  # the stock types load on first use
    return types.MappingProxyType(_registered)
