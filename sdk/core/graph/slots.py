"""The ends of a connection: an output slot is a tensor, and an input slot reads one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias, final

from numpy.typing import ArrayLike

from netwright.core.errors import InvalidArgumentError
from netwright.core.graph.array_interface import ArrayInterface
from netwright.core.graph.boundary import ConstantDescriptor
from netwright.core.graph.inference import settled, sound_infos
from netwright.core.types.data_type import Array, DataType
from netwright.core.types.tensor import ConstTensor, TensorInfo

if TYPE_CHECKING:
    from netwright.core.graph.layer import Layer
    from netwright.core.graph.network import INetwork


@final
class OutputSlot(ArrayInterface):
    """A tensor that a layer produces. Builders take and return these.

    It acts as an array: operators, indexing and NumPy's functions add layers. `==` tests identity. A slot is true, so
    that `if bias:` tests for an optional input, but a boolean tensor raises there: compare one that may be boolean
    with None.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((2, 3)))
        >>> (2 * x + 1 > 0).info
        bool[2, 3]
    """

    __slots__ = ("_consumers", "_name", "index", "is_named", "layer")

    def __init__(self, layer: Layer, index: int) -> None:
        self.layer = layer
        """The layer that produces it."""
        self.index = index
        """Its position among that layer's outputs."""
        self._name, self.is_named = "", False
        self._consumers: dict[InputSlot, None] = {}

    @property
    def name(self) -> str:
        """The tensor's name, unique in its network. Assign to rename it."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.layer._editor().name_tensor(self, name)

    @property
    def network(self) -> INetwork:
        """The network that the tensor belongs to."""
        return self.layer.network

    @property
    def info(self) -> TensorInfo:
        """The tensor's type after all edits so far; a `ValidationError` if a fault upstream hides it."""
        return sound_infos(self.layer)[self.index]

    @property
    def consumers(self) -> tuple[InputSlot, ...]:
        """The input slots that read this tensor, those of Output layers included, oldest layer first."""
        return tuple(sorted(self._consumers, key=lambda s: (s.layer.guid, s.index)))

    @property
    def sole_consumer(self) -> InputSlot | None:
        """The input slot that reads this tensor, if exactly one does, or else None."""
        return next(iter(self._consumers)) if len(self._consumers) == 1 else None

    @property
    def consumer_count(self) -> int:
        """How many input slots read this tensor."""
        return len(self._consumers)

    @property
    def is_used(self) -> bool:
        """Whether any layer or output reads this tensor."""
        return bool(self._consumers)

    @property
    def const_tensor(self) -> ConstTensor | None:
        """The data of a Constant layer, without reading it from its file. None for any other layer."""
        descriptor = self.layer._descriptor
        return descriptor.tensor if isinstance(descriptor, ConstantDescriptor) else None

    @property
    def constant(self) -> Array | None:
        """The read-only array of a Constant layer. None for any other layer."""
        tensor = self.const_tensor
        return None if tensor is None else tensor.array

    def __reduce__(self) -> tuple[Any, ...]:
        return _slot_of, (self.layer, "outputs", self.index)

    def __bool__(self) -> Literal[True]:
        """True, so that `if bias:` tests for an optional input. A boolean tensor raises, since it has no value yet."""
        infos = settled(self.layer).infos  # None in a pattern
        if not (infos[self.index].data_type is DataType.BOOL if infos else self.layer.type_name == "Comparison"):
            return True
        raise InvalidArgumentError(
            f"{self.layer} ({self.layer.origin}) has no value yet, so Python's `if`, `and`, `or` and `max` cannot test "
            "it; use `layers.where`, `layers.if_else`, `&`, `|` or `layers.maximum`, or for an optional input `is None`"
        )

    def __repr__(self) -> str:
        return f"<OutputSlot {self.name!r} of {self.layer}>"


Built: TypeAlias = OutputSlot | Any
"""An output slot that a user is given. NumPy's annotations say that `np.exp(x)` is an array, so without the `Any` a
type checker would refuse `x = np.exp(x)`."""
Operand: TypeAlias = OutputSlot | ConstTensor | ArrayLike
"""What a layer's input can be made from. Anything but a slot becomes a Constant layer."""


class InputSlot:
    """One input of a layer. It has one source at most."""

    __slots__ = ("_source", "index", "layer", "name")

    def __init__(self, layer: Layer, index: int, name: str) -> None:
        self.layer = layer
        """The layer that reads through it."""
        self.index = index
        """Its position among that layer's inputs."""
        self.name = name
        """What the layer's type calls it, such as "weights"."""
        self._source: OutputSlot | None = None

    @property
    def is_optional(self) -> bool:
        """Whether the layer is valid with this slot unconnected."""
        return self.layer.descriptor.input_slots.is_optional(self.index)

    @property
    def source(self) -> OutputSlot | None:
        """The tensor that it reads, or None."""
        return self._source

    @property
    def constant(self) -> Array | None:
        """The read-only array, if the source is a Constant layer."""
        source = self.source
        return None if source is None else source.constant

    @property
    def const_tensor(self) -> ConstTensor | None:
        """The data with its quantization, if the source is a Constant layer. Slices of it keep their scales."""
        source = self.source
        return None if source is None else source.const_tensor

    def connect(self, source: Operand) -> None:
        """Read `source` from now on: a slot or an array. An array replaces a Constant that nothing else reads."""
        editor = self.layer._editor()
        editor.connect(self, source)
        editor.finish_unchecked_edit()

    def disconnect(self) -> None:
        """Read nothing. Unless the slot is optional, the network is invalid until it is connected again."""
        self.layer._editor().link(self, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _slot_of, (self.layer, "inputs", self.index)

    def __repr__(self) -> str:
        return f"<InputSlot {self.name!r} of {self.layer}>"


def _slot_of(layer: Layer, side: str, index: int) -> object:
    return getattr(layer, side)[index]
