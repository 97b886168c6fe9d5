"""Applies the input shapes that the caller of `load` gives, partly while a file is read and partly afterwards."""

from collections.abc import Iterable, Mapping

from netwright.core import (
    UNKNOWN,
    Dim,
    DimLike,
    INetwork,
    Shape,
    SymbolicDim,
    TensorInfo,
    UnsupportedError,
    dims,
    require,
)
from netwright.core.errors import not_found
from netwright.core.types.tensor import as_shape
from netwright.strategies.editing.dimensions import fix_input_shape, free_dimension, rename_dimension

Shapes = Mapping[str, Shape]


def as_shapes(shapes: Mapping[str, Iterable[DimLike]] | None) -> Shapes:
    """Check the `shapes` argument of `load`, and convert each of its values to a shape."""
    usage = 'shapes={"image": (1, 3, 224, 224)}'
    require(isinstance(shapes, Mapping | None), f"`shapes` maps inputs to shapes, as in {usage}, not {shapes!r:.80}")
    return {name: TensorInfo(as_shape(shape)).shape for name, shape in (shapes or {}).items()}


def given_shape(name: str, shapes: Shapes) -> Shape:
    """Look up the shape of an input whose rank the file does not state, or say how to give one."""
    if name not in shapes:
        raise UnsupportedError(
            f"the input {name!r} cannot be read: its rank is not stated; give its shape, whose sizes may be "
            f"names, as in load(path, shapes={{{name!r}: ('batch', 3)}}) or --shape NAME=SIZES"
        )
    return shapes[name]


def with_open_sizes(declared: Mapping[str, TensorInfo], shapes: Shapes) -> dict[str, TensorInfo]:
    """Fill in, from `shapes`, the sizes that the declared types of the inputs leave open.

    A name that gets one size has it in the other inputs too. Sizes that the file fixes are left to `impose_shapes`,
    since its operators may rely on them.
    """
    given = {name: shapes[name] for name, info in declared.items() if len(shapes.get(name, ())) == info.rank != 0}
    wanted: dict[str, set[Dim]] = {}
    for name, shape in given.items():
        for dim, size in zip(declared[name].shape, shape, strict=True):
            if isinstance(dim, SymbolicDim) and dim.name and size is not UNKNOWN:
                wanted.setdefault(dim.name, set()).add(size)
    sizes = {name: found.pop() for name, found in wanted.items() if len(found) == 1}

    def filled(dim: Dim, size: Dim) -> Dim:
        return dims.substitute(dim, sizes) if isinstance(dim, int) or size is UNKNOWN else size

    return {
        name: info.with_shape(map(filled, info.shape, given.get(name, [UNKNOWN] * info.rank)))
        for name, info in declared.items()
    }


def impose_shapes(network: INetwork, shapes: Shapes) -> None:
    """Give a loaded network whatever of `shapes` its reader has not, by the edits that check their results."""
    for name, shape in shapes.items():
        if name not in network.inputs.names:
            raise not_found("input", name, network.inputs.names)
        info = network.input_infos[name]
        require(len(shape) == info.rank, f"the input {name!r} is {info}, so `shapes` must give it {info.rank} sizes")
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            dim = network.input_infos[name].shape[axis]
            if not isinstance(size, SymbolicDim) or size is UNKNOWN or size == dim:
                continue
            if isinstance(dim, SymbolicDim) and dim.name:
                rename_dimension(network, dim, str(size))
            else:
                free_dimension(
                    network, str(size), axis, [n for n, each in shapes.items() if each[axis:][:1] == (size,)]
                )
    for name, shape in shapes.items():
        fixed = [size if isinstance(size, int) else UNKNOWN for size in shape]
        if any(
            size is not UNKNOWN and size != dim
            for size, dim in zip(fixed, network.input_infos[name].shape, strict=True)
        ):
            fix_input_shape(network, name, fixed)
