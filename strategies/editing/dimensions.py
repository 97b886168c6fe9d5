"""Renaming, fixing and freeing dimensions."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import SupportsIndex

from netwright.core import UNKNOWN, Dim, DimLike, INetwork, Layer, SymbolicDim, dims, require
from netwright.core.errors import not_found
from netwright.core.graph.fields import held, replace_held
from netwright.core.graph.specialization import sizes_not_bound_by
from netwright.core.types.tensor import as_shape
from netwright.strategies.editing.freed_dimension import FreedDimension
from netwright.strategies.editing.freeing import Freeing, set_shape
from netwright.strategies.editing.freeing_check import FreeingCheck
from netwright.strategies.editing.lookup import TensorLike, binding_of, checked


def rename_dimension(network: INetwork, dimension: str | SymbolicDim, name: str) -> None:
    """Rename a dimension of the inputs, wherever it is used."""
    old = _known_name(network, dimension)
    require(isinstance(name, str), f"a dimension's name is a string, not {name!r:.80}; `fix_dimension` takes a size")
    require(name == old or name not in dimension_names(network), f"the dimension {name!r} exists; choose another name")
    with network.edit():
        _substitute(network, {old: dims.as_dim(name)})


def fix_dimension(network: INetwork, dimension: str | SymbolicDim, size: int) -> None:
    """Give a named dimension a size, wherever it is used."""
    name = _known_name(network, dimension)
    require(isinstance(size, SupportsIndex) and operator.index(size) >= 0, f"{size!r:.80} is not a size for {name!r}")
    with network.edit():
        _substitute(network, {name: operator.index(size)})


def fix_input_shape(network: INetwork, input: TensorLike, shape: Iterable[DimLike]) -> None:
    """Give an input these sizes; None leaves an axis as it is.

    A named dimension changes wherever it is used. A fixed size changes as by `free_dimension` and `fix_dimension`.
    """
    layer, wanted = binding_of(checked(network).inputs, input), as_shape(shape)
    old = layer.output.info
    refusal = f"{layer} is {old}, and cannot become {dims.format_shape(wanted)}"
    require(len(wanted) == old.rank, f"{refusal}; give a size for each axis")
    require(all(isinstance(size, int) or size is UNKNOWN for size in wanted), f"{refusal}; use `free_dimension`")
    sizes: dict[str, Dim] = {}
    with network.edit():
        for axis, (dim, size) in enumerate(zip(old.shape, wanted, strict=True)):
            if size is UNKNOWN or dim == size:
                continue
            if isinstance(dim, SymbolicDim) and dim.name:
                require(sizes.setdefault(dim.name, size) == size, f"{refusal}: {dim} has one size")
            elif isinstance(dim, int):
                name = unused_name(f"axis_{axis}", dimension_names(network))
                free_dimension(network, name, axis, [layer])
                sizes[name] = size
            else:
                set_shape(layer, {axis: size})
        _substitute(network, sizes)


def free_dimension(network: INetwork, name: str, axis: int = 0, inputs: Iterable[TensorLike] | None = None) -> None:
    """Let an axis of `inputs` vary under `name`. By default they are all that have that axis and no default value.

    Layers that have the old size baked in follow, and the result is run on sample data. The edit is refused unless the
    old size gives the old results and, for a batch on axis 0, each row gives what it gave in a run of its own.
    """
    require(isinstance(name, str), f"a dimension's name is a string, not {name!r:.80}")
    require(isinstance(axis, SupportsIndex), f"an axis is an integer, not {axis!r:.80}")
    layers = [binding_of(checked(network).inputs, each) for each in listed(inputs)] if inputs is not None else None
    having = [each for each in checked(network).inputs if -each.output.info.rank <= axis < each.output.info.rank]
    if layers is None:
        defaults = network.input_defaults
        layers = [each for each in having if each.name not in defaults]
        require(layers or not having, f"only inputs that have a default have an axis {axis}; name them in `inputs`")
    require(layers and set(layers) <= set(having), f"there is no axis {axis} to free; choose one that the inputs have")
    olds = {layer: size for layer in layers if (size := layer.output.info.shape[axis]) != name}
    found = ", ".join(f"{size} in {layer.name!r}" for layer, size in olds.items())
    require(
        all(isinstance(size, int) or size is UNKNOWN for size in olds.values()),
        f"axis {axis} is {found}; `rename_dimension` changes a name, and `inputs` chooses the inputs to free",
    )
    fixed = {size for size in olds.values() if isinstance(size, int)}
    require(len(fixed) < 2 and 0 not in fixed, f"axis {axis} is {found}; give `inputs` that share a size above 0")
    changes = {layer: {axis % layer.output.info.rank: dims.as_dim(name)} for layer in olds}
    with network.edit():
        if fixed:
            freed = FreedDimension(name, fixed.pop(), is_batch=all(0 in axes for axes in changes.values()))
            check = FreeingCheck(network, freed)
            Freeing(freed).free(network, changes)
            check.run()
        else:
            for layer, sizes in changes.items():
                set_shape(layer, sizes)


def listed(things: Iterable[TensorLike] | TensorLike) -> list[TensorLike]:
    return [things] if isinstance(things, str) or not isinstance(things, Iterable) else list(things)


def dimension_names(network: INetwork) -> set[str]:
    return {name for info in network.input_infos.values() for dim in info.shape for name in dims.names_in(dim)}


def unused_name(name: str, taken: set[str]) -> str:
    candidates = (f"{name}_{number}" if number else name for number in range(len(taken) + 1))
    return next(each for each in candidates if each not in taken)


def change_dimensions(layer: Layer, change: Callable[[SymbolicDim], Dim]) -> None:
    if any(change(dim) != dim for _, dim in held(layer.descriptor, SymbolicDim)):
        layer.descriptor = replace_held(layer.descriptor, SymbolicDim, change)


def _known_name(network: INetwork, dimension: str | SymbolicDim) -> str:
    name, known = getattr(dimension, "name", dimension), dimension_names(checked(network))
    if not isinstance(name, str) or name not in known:
        raise not_found("dimension", dimension, sorted(known))
    return name


def _substitute(network: INetwork, sizes: Mapping[str, Dim]) -> None:
    for layer in network.layers:
        change_dimensions(layer, lambda dim: dims.substitute(dim, sizes))
        for body in layer.bodies.values():
            _substitute(body, sizes_not_bound_by(body, sizes))
