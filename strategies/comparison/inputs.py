"""Seeded inputs at sizes that the network takes."""

from netwright.core import Array, INetwork, NetwrightError, dims
from netwright.core.graph.inference import rule_faults
from netwright.core.graph.specialization import specialized
from netwright.strategies.execution.arguments import bound_sizes
from netwright.strategies.sample_inputs import sample_inputs, sample_shapes

# Windows and pyramids need the larger ones.
_SIZES = (8, 32, 64, 256)


def seeded_inputs(network: INetwork, seed: int) -> dict[str, Array]:
    """Random values for the inputs that have no default.

    A symbolic first axis is 1, as for a batch. The others get the first size that fits, or else 1.
    """
    infos = network.required_inputs
    leading = {name for info in infos.values() for dim in info.shape[:1] for name in dims.names_in(dim)}
    names = {name for info in infos.values() for dim in info.shape for name in dims.names_in(dim)}
    for size in () if all(info.is_static for info in infos.values()) else _SIZES:
        sizes = {name: 1 if name in leading else size for name in names}
        shapes = {
            name: tuple(
                known if isinstance(known := dims.substitute(dim, sizes), int) else size if axis else 1
                for axis, dim in enumerate(info.shape)
            )
            for name, info in infos.items()
        }
        if _fits(network, shapes):
            return sample_inputs(infos, shapes, seed)
    return sample_inputs(infos, sample_shapes(infos, {}, {}), seed)


def _fits(network: INetwork, shapes: dict[str, tuple[int, ...]]) -> bool:
    try:
        sized = specialized(network, bound_sizes(network.required_inputs, shapes), shapes)
        return not any(fault for layer in sized.layers for fault in rule_faults(layer))
    except NetwrightError:
        return False
