"""Chooses input shapes at which a time means something, where sizes vary and nobody has given them."""

import re
from collections.abc import Mapping

import attrs

from netwright.core import UNKNOWN, Array, Dim, INetwork, InvalidArgumentError, Shape, SymbolicDim, dims
from netwright.core.origin import warn
from netwright.strategies.sample_inputs import (
    accepts,
    first_run_infos,
    given_sizes,
    sample_inputs,
    shape_at,
    with_first_sizes,
)

_USUAL_SIZES = {1: 128, 2: 224}
"""By the number of an input's axes that are to be chosen: a sequence's length, and an image's sides."""
_SIDE_OF_A_VOLUME = 32
_OTHER_SIZES = (256, 64, 32, 512, 1024, 16, 8, 4, 2, 1)
_INPUTS_LISTED = 4
_BATCH = re.compile("batch|^bs?$", re.IGNORECASE)
_EXTENT = re.compile("height|width|len|seq|time|step|token|frame|sample|point|node|^[hwtl]$", re.IGNORECASE)


@attrs.frozen
class TimingShapes:
    """The shapes at which to time a network's inputs that have no default."""

    stated: Mapping[str, Shape]
    """What is known of them. A batch that nobody gave is 1, and any other such size is still symbolic."""
    chosen: Mapping[str, tuple[int, ...]] | None
    """With a usual number for each of those, or else another that the layers accept. None if none was found."""

    @property
    def open(self) -> dict[str, Shape]:
        """The stated shapes that leave a size to be chosen."""
        return {name: shape for name, shape in self.stated.items() if _open(shape)}

    def listed(self, shapes: Mapping[str, Shape] | None = None) -> str:
        """Name the first few `open` inputs, each with its stated shape or its shape in `shapes`."""
        texts = [f"{name!r} {dims.format_shape((shapes or self.stated)[name])}" for name in self.open]
        return ", ".join(texts[:_INPUTS_LISTED] + ["..."] * (len(texts) > _INPUTS_LISTED))


def timing_shapes(network: INetwork, sizes: Mapping[str, int], shapes: Mapping[str, Shape]) -> TimingShapes:
    """Complete the `sizes`, by dimension, and the `shapes`, by input, that the user gave."""
    infos = first_run_infos(network)
    known = given_sizes(infos, sizes, shapes)
    stated = {name: shapes.get(name, infos[name].shape) for name in network.required_inputs}
    batches = {name: axis for name, shape in stated.items() if (axis := _batch_axis(shape)) is not None}
    batch_dims = {stated[name][axis] for name, axis in batches.items()}
    known = {dim.name: 1 for dim in batch_dims if isinstance(dim, SymbolicDim) and dim.name} | known

    def filled(name: str, shape: Shape) -> Shape:
        # A vector beside a batch has a value for each of its items.
        batch = batches.get(name, 0 if len(shape) == 1 and UNKNOWN in batch_dims else None)
        return tuple(
            1 if dim is UNKNOWN and axis == batch else dims.substitute(dim, known) for axis, dim in enumerate(shape)
        )

    stated = {name: filled(name, shape) for name, shape in stated.items()}
    return TimingShapes(stated, _first_that_fit(network, stated, known))


def timing_inputs(network: INetwork, seed: int) -> dict[str, Array]:
    """Draw inputs for `nw.profile`, and warn if more than a batch had to be chosen."""
    shapes = timing_shapes(network, {}, {})
    if shapes.chosen is None:
        raise InvalidArgumentError(f"no usual size fits the inputs {shapes.listed()}; give `inputs` to time")
    if shapes.open:
        warn(f"sizes vary, and the times are for {shapes.listed(shapes.chosen)}; give `inputs` to time your own sizes")
    return sample_inputs(network.required_inputs, shapes.chosen, seed)


def _first_that_fit(
    network: INetwork, shapes: Mapping[str, Shape], known: Mapping[str, Dim]
) -> dict[str, tuple[int, ...]] | None:
    usual = {name: _USUAL_SIZES.get(len(_open(shape)), _SIDE_OF_A_VOLUME) for name, shape in shapes.items()}
    is_settled = not any(map(_open, shapes.values()))
    for by_input in (usual, *(dict.fromkeys(shapes, size) for size in _OTHER_SIZES)):
        named = {each: by_input[name] for name in shapes for dim in shapes[name] for each in dims.names_in(dim)}
        chosen = {name: shape_at(shape, named, by_input[name]) for name, shape in shapes.items()}
        if is_settled or accepts(network, with_first_sizes(network, {**known, **named}), chosen):
            return chosen
    return None


def _open(shape: Shape) -> list[SymbolicDim]:
    return [dim for dim in shape if isinstance(dim, SymbolicDim)]


def _batch_axis(shape: Shape) -> int | None:
    """Find the axis that is named as a batch, or else take the first, unless it looks like a height or a length."""
    names = [dim.name or "" if isinstance(dim, SymbolicDim) else "" for dim in shape]
    for axis, name in enumerate(names):
        if _BATCH.search(name):
            return axis
    is_one_image = len(shape) == 3 and len(_open(shape)) == 2 and shape[2] == 3
    return None if len(shape) < 2 or is_one_image or _EXTENT.search(names[0]) else 0
