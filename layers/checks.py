"""Checks that many shape rules share. Their messages give the cause and the remedy."""

from collections.abc import Iterable
from itertools import zip_longest

from netwright.core import Dim, InvalidArgumentError, Shape, TensorInfo, dims, require
from netwright.core.types.layout import Permutation


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    remedy = f"use one from {-rank} to {rank - 1}" if rank else "a scalar has none"
    require(-rank <= axis < rank, f"axis {axis} does not exist in a tensor of rank {rank}; {remedy}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    given = tuple(axes)
    counted = tuple(axis_of(axis, rank) for axis in given)
    require(len(set(counted)) == len(counted), f"the axes {given} name an axis twice; list each once")
    return counted


def moved_axes(axes: Iterable[int], permutation: Permutation) -> tuple[int, ...]:
    """Where `axes` are after a transpose by `permutation`, counted from the front."""
    return tuple(permutation.index(axis % len(permutation)) for axis in axes)


def with_sizes(shape: Shape, sizes: dict[int, Dim]) -> Shape:
    return tuple(sizes.get(axis, dim) for axis, dim in enumerate(shape))


def require_rank(slot: str, info: TensorInfo, rank: int, meaning: str) -> None:
    if info.rank != rank:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must have rank {rank}: {meaning}")


def require_shape(slot: str, info: TensorInfo | None, shape: Shape, meaning: str) -> None:
    if info and dims.shapes_differ(info.shape, shape):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must have the shape {dims.format_shape(shape)}: {meaning}")


def require_real(slot: str, info: TensorInfo) -> None:
    if not (info.data_type.is_float or info.quantization):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must be floating-point or quantized; convert it first")


def require_numeric(slot: str, info: TensorInfo) -> None:
    if not (info.data_type.is_float or info.data_type.is_integer):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must hold numbers; convert it first")


def require_indices(slot: str, info: TensorInfo) -> None:
    if not info.data_type.is_integer or info.quantization:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must hold plain integers; convert it first")


def require_per_tensor(slot: str, info: TensorInfo) -> None:
    if info.quantization and info.quantization.axis is not None:
        raise InvalidArgumentError(f"{slot!r} is quantized per axis, which this layer cannot keep; give it one scale")


def require_same_type(first: TensorInfo, *others: TensorInfo | None) -> None:
    for other in others:
        if other and (other.data_type, bool(other.quantization)) != (
            first.data_type,
            bool(first.quantization),
        ):
            raise InvalidArgumentError(
                f"the inputs {first} and {other} have different types; convert one to the other's"
            )


def require_one_element(slot: str, info: TensorInfo) -> None:
    if dims.differ(info.size, 1):
        raise InvalidArgumentError(f"{slot!r} is {info}, but must have exactly one element")


def vector_of(slot: str, info: TensorInfo) -> Shape:
    """The integers of a 1-D input such as a shape, each `UNKNOWN` where inference lacks it."""
    require_indices(slot, info)
    if info.rank != 1 or not info.is_small:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must be a short vector of a fixed length")
    return tuple(info.known_values())


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        size: Dim = 1
        for other in sizes:
            if isinstance(size, int) and isinstance(other, int) and size != other and 1 not in (size, other):
                listed = " and ".join(map(dims.format_shape, shapes))
                raise InvalidArgumentError(
                    f"the shapes {listed} do not broadcast; from the right, sizes must be equal or 1"
                )
            size = dims.broadcast(size, other)
        result.append(size)
    return tuple(reversed(result))


def require_float(slot: str, info: TensorInfo) -> None:
    if not info.data_type.is_float:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must be floating-point; convert it first")


def require_broadcasts_to(slot: str, info: TensorInfo, shape: Shape) -> None:
    pairs = zip(reversed(info.shape), reversed(shape), strict=False)
    if info.rank > len(shape) or any(dims.differ(size, 1) and dims.differ(size, full) for size, full in pairs):
        raise InvalidArgumentError(
            f"{slot!r} is {info}, but must broadcast to {dims.format_shape(shape)}; "
            "from the right, its sizes must be the same or 1"
        )
