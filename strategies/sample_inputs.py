"""Seeded inputs, for running a network when there is no real data at hand."""

from collections.abc import Mapping

import numpy as np

from netwright.core import Array, Dim, InvalidArgumentError, TensorInfo, dims, require
from netwright.core.errors import not_found
from netwright.strategies.execution.arguments import bound_sizes

DEFAULT_SIZE = 1


def given_sizes(
    infos: Mapping[str, TensorInfo], sizes: Mapping[str, int], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Dim]:
    """The named sizes that `sizes` by dimension and `shapes` by input set, which have to agree."""
    names = _dimension_names(infos)
    if unknown := sorted(sizes.keys() - names):
        raise not_found("symbolic dimension", unknown[0], names)
    if unknown := sorted(shapes.keys() - infos.keys()):
        raise not_found("input", unknown[0], infos)
    implied = bound_sizes({name: infos[name] for name in shapes}, shapes)
    for name in sorted(sizes.keys() & implied.keys()):
        require(
            sizes[name] == implied[name],
            f"the dimension {name!r} is given as {sizes[name]}, but a shape makes it {implied[name]}; give it once",
        )
    return {**implied, **sizes}


def sample_shapes(
    infos: Mapping[str, TensorInfo], sizes: Mapping[str, int], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    """A shape for each input, given `sizes` by dimension and `shapes` by input. The rest is `DEFAULT_SIZE`."""
    known = {**dict.fromkeys(_dimension_names(infos), DEFAULT_SIZE), **given_sizes(infos, sizes, shapes)}
    return {name: shapes.get(name, tuple(_size(dim, known) for dim in info.shape)) for name, info in infos.items()}


def sample_inputs(
    infos: Mapping[str, TensorInfo], shapes: Mapping[str, tuple[int, ...]], seed: int
) -> dict[str, Array]:
    """Standard normal floats, quantized values over their whole range, and otherwise zeros and ones.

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


def _dimension_names(infos: Mapping[str, TensorInfo]) -> list[str]:
    return sorted({name for info in infos.values() for dim in info.shape for name in dims.names_in(dim)})


def _size(dim: Dim, known: Mapping[str, Dim]) -> int:
    size = dims.substitute(dim, known)
    return size if isinstance(size, int) else DEFAULT_SIZE
