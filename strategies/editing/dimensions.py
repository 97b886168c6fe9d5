"""Renames the dimensions of a network's inputs, fixes their sizes, and makes fixed sizes vary."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import SupportsIndex

from netwright.core import UNKNOWN, Dim, DimLike, INetwork, InvalidArgumentError, Layer, SymbolicDim, dims, require
from netwright.core.errors import not_found
from netwright.core.graph.boundary import DimensionSource
from netwright.core.graph.fields import held
from netwright.core.graph.names import unused_name
from netwright.core.graph.specialization import sizes_not_bound_by, specialized, with_dimensions
from netwright.core.types.tensor import as_shape
from netwright.strategies.editing.dynamic_axis.dimension import FreedDimension
from netwright.strategies.editing.dynamic_axis.equivalence import EquivalenceCheck
from netwright.strategies.editing.dynamic_axis.propagation import Propagator, set_shape
from netwright.strategies.editing.lookup import TensorLike, as_list, binding_of, checked_network
from netwright.strategies.editing.names import dimension_names, growing_names


def rename_dimension(network: INetwork, dimension: str | SymbolicDim, name: str) -> None:
    """Rename a dimension of the inputs or of a growing variable, wherever it is used.

    Args:
        network: The network to change.
        dimension: The dimension, or its present name.
        name: The new name, which no other dimension may have.
    """
    old = _known_name(network, dimension)
    require(isinstance(name, str), f"a dimension's name is a string, not {name!r:.80}; `fix_dimension` takes a size")
    require(name == old or name not in dimension_names(network), f"the dimension {name!r} exists; choose another name")
    with network.edit():
        substitute_dimensions(network, {old: dims.as_dim(name)})


def fix_dimension(network: INetwork, dimension: str | SymbolicDim, size: int) -> None:
    """Give a named dimension a size, wherever it is used.

    Args:
        network: The network to change.
        dimension: The dimension, or its name.
        size: Its size, 0 or more.

    Example:
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", L.relu(network.add_input("x", nw.TensorInfo(("batch", 4)))))
        >>> nw.fix_dimension(network, "batch", 8)
        >>> network.output_infos["y"].shape
        (8, 4)
    """
    name = _known_name(network, dimension)
    with network.edit():
        _fix(network, {name: _as_size(name, size)})


def fix_input_shape(network: INetwork, input: TensorLike, shape: Iterable[DimLike]) -> None:
    """Give an input fixed sizes.

    A named dimension changes wherever it is used. A fixed size changes as by `free_dimension` and `fix_dimension`.

    Args:
        network: The network to change.
        input: The input's name, layer or tensor.
        shape: A size for each axis, or None to leave that axis as it is.
    """
    layer, wanted = binding_of(checked_network(network).inputs, input), as_shape(shape)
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
        _fix(network, sizes)


def free_dimension(network: INetwork, name: str, axis: int = 0, inputs: Iterable[TensorLike] | None = None) -> None:
    """Let a fixed axis of the inputs vary, as when a model that was exported for one image is to take a batch.

    Layers that have the old size baked in follow, and the result is run on sample data. The edit is refused unless the
    old size gives the old results and, for a batch on axis 0, each row gives what it gave in a run of its own.

    Args:
        network: The network to change.
        name: The name of the new dimension.
        axis: The axis of the inputs that is to vary.
        inputs: The inputs to change. By default, all that have that axis and no default value.

    Example:
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", L.reshape(network.add_input("x", nw.TensorInfo((1, 2, 3))), (1, 6)))
        >>> nw.free_dimension(network, "batch")
        >>> print(network.output_infos["y"])
        float32[batch, 6]
    """
    require(isinstance(name, str), f"a dimension's name is a string, not {name!r:.80}")
    require(isinstance(axis, SupportsIndex), f"an axis is an integer, not {axis!r:.80}")
    having = [
        each for each in checked_network(network).inputs if -each.output.info.rank <= axis < each.output.info.rank
    ]
    if inputs is not None:
        layers = [binding_of(network.inputs, each) for each in as_list(inputs)]
    else:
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
            check = EquivalenceCheck(network, freed)
            Propagator(freed).propagate(network, changes)
            check.run()
        else:
            for layer, sizes in changes.items():
                set_shape(layer, sizes)


def with_sizes(network: INetwork, sizes: Mapping[str, int]) -> INetwork:
    """Return a copy in which named dimensions, growing ones too, have these `sizes`; or `network` if none is given."""
    checked_network(network)
    require(isinstance(sizes, Mapping), f"`sizes` maps names to numbers, as in {{'batch': 1}}, not {sizes!r:.80}")
    numbers = {_known_name(network, name): _as_size(name, size) for name, size in sizes.items()}
    return specialized(network, numbers, {}) if numbers else network


def change_dimensions(layer: Layer, change: Callable[[SymbolicDim], Dim]) -> None:
    """Replace each symbolic size in a layer's descriptor with `change(size)`. Its bodies are left as they are."""
    old = layer.descriptor
    may_change = isinstance(old, DimensionSource) or any(change(dim) != dim for _, dim in held(old, SymbolicDim))
    if may_change and (new := with_dimensions(old, change)) is not old:
        layer.descriptor = new


def substitute_dimensions(network: INetwork, sizes: Mapping[str, Dim]) -> None:
    """Replace the named dimensions that `sizes` has in every layer, in bodies too."""
    for layer in network.layers:
        change_dimensions(layer, lambda dim: dims.substitute(dim, sizes))
        for body in layer.bodies.values():
            substitute_dimensions(body, sizes_not_bound_by(body, sizes))


def _known_name(network: INetwork, dimension: str | SymbolicDim) -> str:
    name, known = getattr(dimension, "name", dimension), dimension_names(checked_network(network))
    if not isinstance(name, str) or name not in known:
        raise not_found("dimension", dimension, sorted(known))
    return name


def _as_size(name: str, size: int) -> int:
    require(isinstance(size, SupportsIndex) and operator.index(size) >= 0, f"{size!r:.80} is not a size for {name!r}")
    return operator.index(size)


def _fix(network: INetwork, sizes: Mapping[str, Dim]) -> None:
    for name in sorted(sizes.keys() & growing_names(network)):
        raise InvalidArgumentError(
            f"a variable grows along {name!r}, so it cannot be fixed; use `state_to_io` to make it an input first"
        )
    substitute_dimensions(network, sizes)
