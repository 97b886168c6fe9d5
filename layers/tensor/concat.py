"""Declares Concat and Splitter, which treat tensors as windows of a larger one."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from netwright.core import (
    Array,
    BaseDescriptor,
    Counterpart,
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    QueueDescriptorWithParameters,
    Requantization,
    Shape,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.limits import check_count
from netwright.core.types.layout import Permutation, inverse, permuted
from netwright.layers.builders import apply, apply_many, as_sizes, builder
from netwright.layers.checks import axis_of, require_per_tensor, require_same_type, vector_of, with_sizes
from netwright.layers.requantization import RequantizingDescriptor

__all__ = ["ConcatQueueDescriptor", "OriginsDescriptor", "ViewsDescriptor", "concat", "split", "splitter"]

View = tuple[Shape, Shape]
"""The origin and the shape of a window."""


def view_slices(view: View) -> tuple[slice, ...]:
    """NumPy's index for a window."""
    return tuple(slice(start, start + size) for start, size in zip(*view, strict=True))


def _views_along(axis: int, shapes: Sequence[Shape]) -> list[View]:
    """The windows of tensors that lie one after another along `axis`."""
    starts = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    return [(with_sizes((0,) * len(shape), {axis: start}), shape) for shape, start in zip(shapes, starts, strict=False)]


@layer_type("Concat")
class OriginsDescriptor(RequantizingDescriptor):
    """Joins inputs one after another along `axis`, or places each at its origin so that they tile the output.

    Quantized inputs whose parameters differ from the output's are requantized.
    """

    family = Family.MOVEMENT
    traits = Trait.JOINS | Trait.QUANTIZABLE
    axis: int | None = None
    origins: tuple[tuple[int, ...], ...] | None = None
    """For each input, the position of its first element in the output."""

    def __attrs_post_init__(self) -> None:
        require((self.axis is None) != (self.origins is None), "give either `axis` or `origins`")

    def views(self, shapes: Sequence[Shape]) -> list[View]:
        """Where inputs of these shapes lie in the output."""
        if self.axis is not None:
            return _views_along(self.axis % len(shapes[0]), shapes)
        return list(zip(self.origins or (), shapes, strict=True))

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        require(inputs, "there is nothing to join; give it at least one input")
        first, shapes = inputs[0], [info.shape for info in inputs]
        require_same_type(*inputs)
        for info in inputs:
            require_per_tensor("inputs", info)
            require(info.rank == first.rank, f"the inputs {first} and {info} differ in rank; reshape one")
        if self.axis is None:
            joined = _tiled_sizes(self.origins or (), shapes)
        else:
            joined = {axis_of(self.axis, first.rank): sum(shape[self.axis] for shape in shapes)}
        shape = list(with_sizes(first.shape, joined))
        for info, axis in itertools.product(inputs, sorted(set(range(first.rank)) - set(joined))):
            if dims.differ(shape[axis], info.shape[axis]):
                raise InvalidArgumentError(
                    f"the inputs {first} and {info} differ on axis {axis}, along which they are not joined; "
                    "resize or pad one of them",
                )
            shape[axis] = dims.most_specific(shape[axis], info.shape[axis])
        return self.result(tuple(shape), first, keeps_range=len({info.quantization for info in inputs}) == 1)

    def propagate(self, *inputs: Array) -> Array | None:
        return None if self.axis is None else np.concatenate(inputs, self.axis)

    def commute(self, permutation: Permutation, *inputs: TensorInfo) -> Counterpart | None:
        if self.axis is not None:
            return Counterpart(self.with_changes(axis=inverse(permutation)[self.axis]), range(len(inputs)))
        origins = [permuted(origin, permutation) for origin in self.origins or ()]
        return Counterpart(self.with_changes(origins=origins), range(len(inputs)))


def _tiled_sizes(origins: Sequence[tuple[int, ...]], shapes: Sequence[Shape]) -> dict[int, Dim]:
    """The output's size on each axis where an origin is not zero, once the views are shown to tile it."""
    rank = len(shapes[0])
    require(
        len(origins) == len(shapes) and all(len(o) == rank and min(o, default=0) >= 0 for o in origins),
        f"each of the {len(shapes)} inputs needs an origin of {rank} coordinates, none negative",
    )
    axes = [axis for axis in range(rank) if any(origin[axis] for origin in origins)]
    extents = [[size for axis in axes if isinstance(size := shape[axis], int)] for shape in shapes]
    require(
        all(len(e) == len(axes) for e in extents),
        f"origins need fixed sizes on the axes {axes}; join by `axis`",
    )
    starts = np.array([[origin[axis] for axis in axes] for origin in origins], np.int64)
    ends = starts + np.array(extents, np.int64)
    for index in range(len(origins)):
        shared = (np.minimum(ends[index], ends[:index]) > np.maximum(starts[index], starts[:index])).all(axis=1)
        if shared.any():
            raise InvalidArgumentError(f"the views of inputs {shared.argmax()} and {index} overlap; move an origin")
    sizes = ends.max(axis=0).tolist()
    require(sum(map(math.prod, extents)) == math.prod(sizes), "the views leave a gap; move an origin to close it")
    return dict(zip(axes, sizes, strict=True))


class ConcatQueueDescriptor(QueueDescriptorWithParameters[OriginsDescriptor], describes=OriginsDescriptor):
    """The handles and parameters of a Concat workload. Its `windows()` gives NumPy's index for each input."""

    def windows(self, shapes: Sequence[Shape] | None = None) -> list[tuple[slice, ...]]:
        """The part of the output that each input fills. Pass `shapes` if they depend on data."""
        shapes = shapes or [handle.info.static_shape for handle in self.inputs if handle]
        return [view_slices(view) for view in self.parameters.views(shapes)]


@builder
def concat(
    inputs: Sequence[Operand],
    axis: int | None = None,
    *,
    origins: Iterable[Iterable[int]] | None = None,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Join tensors along an axis, like `np.concatenate`, or tile them over several axes.

    Args:
        inputs: A list of tensors of one type and rank. If their quantizations differ, give `requantize`.
        axis: The axis to join along. All other sizes must agree.
        origins: In place of `axis`, the position in the output of each input's first element. The inputs must fill the
            output without overlapping.
    """
    require(isinstance(inputs, list | tuple), "give the inputs as a list: concat([a, b], axis=1)")
    descriptor = OriginsDescriptor(axis=axis, origins=origins, requantize=requantize)  # type: ignore[arg-type]
    return apply(descriptor, *inputs, name=name)


@layer_type("Splitter")
class ViewsDescriptor(BaseDescriptor):
    """Cuts its input along `axis`, or takes windows given by `origins` and `shapes`, which may overlap.

    Along an axis it makes `parts` outputs: of `sizes`, of the sizes in the second input, or else equal,
    the last being smaller if need be.
    """

    family = Family.MOVEMENT
    traits = Trait.REARRANGES
    parameter_inputs = ("sizes",)

    axis: int | None = None
    parts: int | None = None
    sizes: tuple[Dim, ...] | None = None
    origins: tuple[tuple[Dim, ...], ...] | None = None
    """For each output, the position of its first element in the input."""
    shapes: tuple[tuple[Dim, ...], ...] | None = None

    def __attrs_post_init__(self) -> None:
        by_axis = self.axis is not None and (self.parts is None) != (self.sizes is None)
        by_window = self.axis is None and len(self.origins or ()) == len(self.shapes or ())
        require(
            (by_axis and self.origins is None) or (by_window and self.origins),
            "give `axis` with either `parts` or `sizes`, or as many `origins` as `shapes`",
        )
        check_count(self.parts or 0, "parts in one split")
        require(self.output_names(), "there must be at least one part")

    def output_names(self) -> tuple[str, ...]:
        return tuple(f"view_{index}" for index in range(self.parts or len(self.sizes or self.origins or ())))

    def views(self, shape: Shape, sizes: Shape | None = None) -> list[View]:
        """Where the outputs lie in an input of this shape; `sizes` are the second input's values."""
        if self.axis is None:
            return list(zip(self.origins or (), self.shapes or (), strict=True))
        axis, count = axis_of(self.axis, len(shape)), len(self.output_names())
        if not (sizes := sizes or self.sizes):
            each = dims.ceil_divide(shape[axis], count)
            sizes = (each,) * (count - 1) + (shape[axis] - each * (count - 1),)
        if len(sizes) != count or dims.differ(sum(sizes), shape[axis]) or any(map(dims.is_negative, sizes)):
            raise InvalidArgumentError(
                f"axis {axis} has size {shape[axis]}, which is not {count} parts of {list(sizes)}"
            )
        return _views_along(axis, [with_sizes(shape, {axis: size}) for size in sizes])

    def views_of(self, shape: Shape, outputs: Sequence[Shape]) -> list[View]:
        """Where outputs of these shapes lie in an input of `shape`."""
        return self.views(shape) if self.axis is None else _views_along(self.axis % len(shape), outputs)

    def infer(self, input: TensorInfo, sizes: TensorInfo | None = None) -> list[TensorInfo]:
        require_per_tensor("input", input)
        require(not sizes or self.parts, "sizes given as an input need `axis` and `parts`")
        views = self.views(input.shape, sizes and vector_of("sizes", sizes))
        for origin, shape in views:
            if not len(origin) == len(shape) == input.rank or any(
                dims.is_negative(start) or dims.is_negative(size) or dims.is_negative(limit - start - size)
                for start, size, limit in zip(origin, shape, input.shape, strict=True)
            ):
                raise InvalidArgumentError(f"the view of {list(shape)} at {list(origin)} does not lie inside {input}")
        return [input.with_shape(shape) for _, shape in views]

    def propagate(self, input: Array, sizes: Array | None) -> list[Array]:
        return [input[view_slices(view)] for view in self.views(input.shape, None if sizes is None else tuple(sizes))]

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart | None:
        if self.axis is not None:
            return Counterpart(self.with_changes(axis=inverse(permutation)[self.axis]))
        origins, shapes = ([permuted(row, permutation) for row in rows or ()] for rows in (self.origins, self.shapes))
        return Counterpart(self.with_changes(origins=origins, shapes=shapes))


@builder
def split(
    input: Operand, parts: int | Iterable[Dim] | OutputSlot, axis: int, *, name: str | None = None
) -> tuple[OutputSlot, ...]:
    """Cut a tensor along an axis, and return the parts as a tuple.

    Args:
        input: The tensor to cut.
        parts: A number of equal parts, of which the last may be smaller, or their sizes as a list or a slot.
        axis: The axis to cut.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((2, 7)))
        >>> [part.info.shape for part in L.split(x, 3, axis=1)]
        [(2, 3), (2, 3), (2, 1)]
    """
    if isinstance(parts, OutputSlot):
        count = len(vector_of("sizes", parts.info))
        return apply_many(ViewsDescriptor(axis=axis, parts=count), input, parts, name=name)
    if np.iterable(parts):
        return apply_many(ViewsDescriptor(axis=axis, sizes=as_sizes("parts", parts)), input, name=name)
    return apply_many(ViewsDescriptor(axis=axis, parts=parts), input, name=name)


@builder
def splitter(
    input: Operand,
    origins: Iterable[Iterable[Dim]],
    shapes: Iterable[Iterable[Dim]],
    *,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Take windows of a tensor, and return them as a tuple. They may overlap, and need not cover it.

    Args:
        input: The tensor to take from.
        origins: For each window, the position of its first element.
        shapes: For each window, its shape.
    """
    require(np.iterable(origins) and np.iterable(shapes), "`origins` and `shapes` are lists, with an entry per window")
    descriptor = ViewsDescriptor(
        origins=tuple(as_sizes("each origin", origin) for origin in origins),
        shapes=tuple(as_sizes("each shape", shape) for shape in shapes),
    )
    return apply_many(descriptor, input, name=name)
