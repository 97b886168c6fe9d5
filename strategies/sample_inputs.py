"""Makes seeded inputs, and chooses their sizes, for running a network when there is no real data at hand."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from netwright.core import Array, Dim, INetwork, InvalidArgumentError, NetwrightError, Shape, TensorInfo, dims, require
from netwright.core.errors import not_found
from netwright.core.graph.inference import rule_faults
from netwright.core.graph.specialization import specialized
from netwright.layers.control.state import first_sizes
from netwright.strategies.execution.arguments import bound_sizes

DEFAULT_SIZE = 1
"""The size of a symbolic dimension that nobody has given one."""
# Windows and pyramids need the larger ones.
_SIZES_TO_TRY = (8, 32, 64, 256)


def given_sizes(
    infos: Mapping[str, TensorInfo], sizes: Mapping[str, int], shapes: Mapping[str, Shape]
) -> dict[str, Dim]:
    """Combine `sizes`, by dimension, with the named sizes that `shapes`, by input, imply. They have to agree.

    A shape may keep some of its input's named sizes.
    """
    names = _dimension_names(info.shape for info in infos.values())
    if unknown := sorted(sizes.keys() - names):
        raise not_found("symbolic dimension", unknown[0], names)
    if unknown := sorted(shapes.keys() - infos.keys()):
        raise not_found("input", unknown[0], infos)
    pairs = (pair for name, shape in shapes.items() for pair in zip(infos[name].shape, shape, strict=False))
    implied = {dim.name: size for dim, size in pairs if not isinstance(dim, int) and dim.name and isinstance(size, int)}
    filled: dict[str, Any] = {name: tuple(dims.substitute(d, implied) for d in shape) for name, shape in shapes.items()}
    bound_sizes({name: infos[name] for name in shapes}, filled)
    for name in sorted(sizes.keys() & implied.keys()):
        require(
            sizes[name] == implied[name],
            f"the dimension {name!r} is given as {sizes[name]}, but a shape makes it {implied[name]}; give it once",
        )
    return {**implied, **sizes}


def sample_shapes(
    infos: Mapping[str, TensorInfo], sizes: Mapping[str, int], shapes: Mapping[str, Shape]
) -> dict[str, tuple[int, ...]]:
    """Choose a shape for each input, given `sizes` by dimension and `shapes` by input. The rest is `DEFAULT_SIZE`."""
    known = given_sizes(infos, sizes, shapes)
    known = dict.fromkeys(_dimension_names(info.shape for info in infos.values()), DEFAULT_SIZE) | known
    return {name: tuple(size_of(dim, known) for dim in shapes.get(name, info.shape)) for name, info in infos.items()}


def sample_inputs(
    infos: Mapping[str, TensorInfo], shapes: Mapping[str, tuple[int, ...]], seed: int
) -> dict[str, Array]:
    """Draw each input: standard normal floats, quantized values over their whole range, or else zeros and ones.

    Plain integers are usually indices or masks, which larger values would put out of range.
    """
    rng, inputs = np.random.default_rng(seed), {}
    for name, info in infos.items():
        shape, kind = shapes[name], info.data_type
        try:
            if kind.is_float:
                inputs[name] = rng.standard_normal(shape, np.float32).astype(kind.numpy, copy=False)
            else:
                low, high = kind.integer_range if info.quantization else (0, 1)
                inputs[name] = rng.integers(low, high, shape, kind.numpy, endpoint=True)
        except (MemoryError, ValueError) as error:
            raise InvalidArgumentError(
                f"the input {name!r} cannot be made with the shape {dims.format_shape(shape)}: {error}; use other sizes"
            ) from error
    return inputs


def first_run_infos(network: INetwork) -> dict[str, TensorInfo]:
    """Return the inputs' types on a model's first run, when each growing variable has the size that it starts with."""
    sizes = first_sizes(network)
    return {
        name: info.with_shape(dims.substitute(dim, sizes) for dim in info.shape) if sizes else info
        for name, info in network.input_infos.items()
    }


def with_first_sizes(network: INetwork, sizes: Mapping[str, Dim]) -> dict[str, Dim]:
    """Add to the `sizes` of a first run's inputs those of the growing variables."""
    lengths = {name: dims.substitute(size, sizes) for name, size in first_sizes(network).items()}
    return {**sizes, **{name: size for name, size in lengths.items() if isinstance(size, int)}}


def seeded_inputs(network: INetwork, seed: int) -> dict[str, Array]:
    """Draw values for the inputs that have no default, at sizes that the network's layers accept.

    A symbolic first axis is 1, as for a batch. The others get the first size that fits, or else 1.
    Growing variables have the sizes of a first run.
    """
    required = network.required_inputs
    infos = {name: info for name, info in first_run_infos(network).items() if name in required}
    names = _dimension_names(info.shape for info in infos.values())
    leading = _dimension_names(info.shape[:1] for info in infos.values())
    for size in () if all(info.is_static for info in infos.values()) else _SIZES_TO_TRY:
        sizes = {name: 1 if name in leading else size for name in names}
        shapes = {
            name: tuple(size_of(dim, sizes, size if axis else 1) for axis, dim in enumerate(info.shape))
            for name, info in infos.items()
        }
        if accepts(network, with_first_sizes(network, sizes), shapes):
            return sample_inputs(infos, shapes, seed)
    return sample_inputs(infos, sample_shapes(infos, {}, {}), seed)


def accepts(network: INetwork, sizes: Mapping[str, Dim], shapes: Mapping[str, Shape]) -> bool:
    """Tell whether every layer is valid when the dimensions have `sizes` and the inputs have `shapes`."""
    try:
        sized = specialized(network, sizes, shapes)
        is_valid = not any(map(rule_faults, sized.layers))
    except NetwrightError:
        return False
    sized.release_weights()
    return is_valid


def size_of(dim: Dim, sizes: Mapping[str, Dim], unnamed: int = DEFAULT_SIZE) -> int:
    """Evaluate `dim` with the named `sizes`. If they do not settle it, return `unnamed`."""
    size = dims.substitute(dim, sizes)
    return size if isinstance(size, int) else unnamed


def shape_at(shape: Shape, sizes: Mapping[str, Dim], unnamed: int) -> tuple[int, ...]:
    """Evaluate each axis as `size_of` does. One that comes out below 0 is empty."""
    return tuple(max(size_of(dim, sizes, unnamed), 0) for dim in shape)


def _dimension_names(shapes: Iterable[Shape]) -> list[str]:
    return sorted({name for shape in shapes for dim in shape for name in dims.names_in(dim)})
