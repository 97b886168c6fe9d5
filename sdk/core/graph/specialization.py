"""Gives sizes to a network's symbolic dimensions."""

from collections.abc import Callable, Mapping

from netwright.core.graph.boundary import DimensionSource, InputDescriptor
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.fields import replace_held
from netwright.core.graph.layer import Layer
from netwright.core.graph.network import INetwork
from netwright.core.types.dims import Dim, Shape, SymbolicDim, as_dim, substitute


def specialized(network: INetwork, sizes: Mapping[str, Dim], input_shapes: Mapping[str, Shape]) -> INetwork:
    """A copy in which the named dimensions have `sizes`, in bodies too, and inputs have `input_shapes`.

    Types are inferred afresh rather than substituted, which checks what symbolic sizes left open.
    """

    bodies: list[INetwork] = []

    def specialized_body(body: INetwork) -> INetwork:
        bodies.append(specialized(body, sizes_not_bound_by(body, sizes), {}))
        return bodies[-1]

    def describe(layer: Layer) -> BaseDescriptor:
        descriptor = with_dimensions(layer.descriptor, lambda dim: substitute(dim, sizes))
        if isinstance(descriptor, InputDescriptor) and layer.name in input_shapes:
            return descriptor.with_changes(info=descriptor.info.with_shape(input_shapes[layer.name]))
        return replace_held(descriptor, INetwork, specialized_body)

    result = network._copy(describe)
    for body in bodies:  # each layer has taken a copy of its own
        body.release_weights()
    return result


def with_dimensions(descriptor: BaseDescriptor, change: Callable[[SymbolicDim], Dim]) -> BaseDescriptor:
    """`descriptor` with `change(size)` for each symbolic size that it holds or gives. Bodies are left as they are."""
    if isinstance(descriptor, DimensionSource) and descriptor.dimension:
        old = as_dim(descriptor.dimension)
        if isinstance(old, SymbolicDim) and (new := change(old)) != old:
            return descriptor.with_dimension(new)
    return replace_held(descriptor, SymbolicDim, change)


def sizes_not_bound_by(body: INetwork, sizes: Mapping[str, Dim]) -> dict[str, Dim]:
    """The `sizes` that reach into a body. A name in the shape of its inputs is its own, like a function's parameter."""
    own = {dim for info in body.input_infos.values() for dim in info.shape}
    return {name: size for name, size in sizes.items() if as_dim(name) not in own}
