"""Checks the inputs of layers, for their shape rules. Each message gives the cause and the remedy.

`slot` is the name of the input that is checked. Where `info` may be None, an input that is not connected passes.
"""

from collections.abc import Iterable
from itertools import zip_longest

from netwright.core import DataType, Dim, InvalidArgumentError, Shape, TensorInfo, dims, require
from netwright.core.types.layout import Permutation


def axis_of(axis: int, rank: int) -> int:
    """Count `axis` from the front, and refuse one that a tensor of `rank` lacks."""
    remedy = f"use one from {-rank} to {rank - 1}" if rank else "a scalar has none"
    require(-rank <= axis < rank, f"axis {axis} does not exist in a tensor of rank {rank}; {remedy}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Count `axes` from the front, and refuse one that is missing or repeated."""
    given = tuple(axes)
    counted = tuple(axis_of(axis, rank) for axis in given)
    require(len(set(counted)) == len(counted), f"the axes {given} name an axis twice; list each once")
    return counted


def moved_axes(axes: Iterable[int], permutation: Permutation) -> tuple[int, ...]:
    """Where `axes` are after a transpose by `permutation`, counted from the front."""
    return tuple(permutation.index(axis % len(permutation)) for axis in axes)


def with_sizes(shape: Shape, sizes: dict[int, Dim]) -> Shape:
    """Return `shape` with new `sizes` on some axes."""
    return tuple(sizes.get(axis, dim) for axis, dim in enumerate(shape))


def require_rank(slot: str, info: TensorInfo, rank: int, meaning: str) -> None:
    """Refuse another rank. `meaning` tells the user what the axes are."""
    if info.rank != rank:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must have rank {rank}: {meaning}")


def require_shape(slot: str, info: TensorInfo | None, shape: Shape, meaning: str) -> None:
    """Refuse a shape that is certainly not `shape`. `meaning` tells the user what the axes are."""
    if info and dims.shapes_differ(info.shape, shape):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must have the shape {dims.format_shape(shape)}: {meaning}")


def require_real(slot: str, info: TensorInfo | None) -> None:
    """Refuse a tensor that is neither floating-point nor quantized."""
    if info and not (info.data_type.is_float or info.quantization):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must be floating-point or quantized; convert it first")


def require_float(slot: str, info: TensorInfo) -> None:
    """Refuse a tensor that is not floating-point, even a quantized one."""
    if not info.data_type.is_float:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must be floating-point; convert it first")


def require_numeric(slot: str, info: TensorInfo) -> None:
    """Refuse a tensor of booleans."""
    if not (info.data_type.is_float or info.data_type.is_integer):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must hold numbers; convert it first")


def require_indices(slot: str, info: TensorInfo | None) -> None:
    """Refuse a tensor that does not hold integers, or that is quantized."""
    if info and (not info.data_type.is_integer or info.quantization):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must hold plain integers; convert it first")


def require_boolean(slot: str, info: TensorInfo) -> None:
    """Refuse a tensor that does not hold booleans."""
    if info.data_type is not DataType.BOOL:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must hold booleans; compare or cast it first")


def require_per_tensor(slot: str, info: TensorInfo) -> None:
    """Refuse a tensor that is quantized per axis."""
    if info.quantization and info.quantization.axis is not None:
        raise InvalidArgumentError(f"{slot!r} is quantized per axis, which this layer cannot keep; give it one scale")


def require_same_type(first: TensorInfo, *others: TensorInfo | None) -> None:
    """Refuse inputs that differ in data type, or of which only some are quantized. Their scales may differ."""
    for other in filter(None, others):
        if other.data_type != first.data_type or bool(other.quantization) != bool(first.quantization):
            raise InvalidArgumentError(
                f"the inputs {first} and {other} have different types; convert one to the other's"
            )


def require_one_element(slot: str, info: TensorInfo | None) -> None:
    """Refuse a tensor that certainly has more or fewer elements than one."""
    if info and dims.differ(info.size, 1):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must have exactly one element")


def vector_of(slot: str, info: TensorInfo) -> Shape:
    """The integers of a 1-D input such as a shape, each `UNKNOWN` where inference lacks it."""
    require_indices(slot, info)
    if info.rank != 1 or not info.is_small:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must be a short vector of a fixed length")
    return tuple(info.known_values())


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to, as in NumPy. Sizes may be symbolic."""
    result = []
    for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        size: Dim = 1
        for other in sizes:
            if 1 not in (size, other) and size != other:
                if isinstance(size, int) and isinstance(other, int):
                    listed = " and ".join(map(dims.format_shape, shapes))
                    raise InvalidArgumentError(
                        f"the shapes {listed} do not broadcast; from the right, sizes must be equal or 1"
                    )
                dims.assume_zero(size - other)
            size = dims.broadcast(size, other)
        result.append(size)
    return tuple(reversed(result))


def require_broadcasts_to(slot: str, info: TensorInfo, shape: Shape) -> None:
    """Refuse a tensor that cannot be broadcast to `shape` without making that larger."""
    pairs = zip(reversed(info.shape), reversed(shape), strict=False)
    if info.rank > len(shape) or any(n != 1 and dims.differ(n, full) and dims.differ(n, 1) for n, full in pairs):
        raise InvalidArgumentError(
            f"{slot!r} is {info}, but must broadcast to {dims.format_shape(shape)}; "
            "from the right, its sizes must be the same or 1"
        )
