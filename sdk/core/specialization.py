"""Giving sizes to a network's symbolic dimensions."""

from collections.abc import Mapping

from netwright.core.boundary import InputDescriptor
from netwright.core.descriptor import BaseDescriptor
from netwright.core.dims import Dim, Shape, SymbolicDim, as_dim, substitute
from netwright.core.fields import replace_held
from netwright.core.layer import Layer
from netwright.core.network import INetwork


def specialized(network: INetwork, sizes: Mapping[str, Dim], input_shapes: Mapping[str, Shape]) -> INetwork:
    """A copy in which the named dimensions have `sizes`, in bodies too, and inputs have `input_shapes`.

    Types are inferred afresh rather than substituted, which checks what symbolic sizes left open.
    """

    def describe(layer: Layer) -> BaseDescriptor:
        descriptor = replace_held(layer.descriptor, SymbolicDim, lambda dim: substitute(dim, sizes))
        if isinstance(descriptor, InputDescriptor) and layer.name in input_shapes:
            return descriptor.with_changes(info=descriptor.info.with_shape(input_shapes[layer.name]))
        return replace_held(descriptor, INetwork, lambda body: specialized(body, _not_bound_by(body, sizes), {}))

    return network._copy(describe)


def _not_bound_by(body: INetwork, sizes: Mapping[str, Dim]) -> dict[str, Dim]:
    """A name in the shape of a body's input is the body's own, like a function's parameter."""
    own = {dim for info in body.input_infos.values() for dim in info.shape}
    return {name: size for name, size in sizes.items() if as_dim(name) not in own}
