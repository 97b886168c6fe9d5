"""From a placed network and concrete input shapes to the layers that backends really run."""

from collections.abc import Mapping

from netwright.core import (
    Dim,
    InvalidArgumentError,
    IWorkloadFactory,
    Layer,
    Shape,
    UnsupportedError,
    ValidationError,
)
from netwright.core.dims import format_shape
from netwright.core.errors import bulleted
from netwright.core.inference import rule_faults
from netwright.core.specialization import specialized
from netwright.strategies.execution.assignment import Assignment


def lowered(assignment: Assignment, sizes: Mapping[str, Dim], shapes: Mapping[str, Shape]) -> Assignment:
    """A private copy for these input shapes, rewritten by each backend.

    Its `placement` and `refusals` hold only the layers that had to move because their shapes depend on data.
    """
    network = specialized(assignment.network, sizes, shapes)
    if faults := [fault for layer in network.layers for fault in rule_faults(layer)]:
        listed = ", ".join(f"{name!r} {format_shape(shape)}" for name, shape in shapes.items())
        raise InvalidArgumentError(f"the network cannot take the shapes {listed}: {ValidationError(faults)}")

    def refusal(factory: IWorkloadFactory, layer: Layer) -> str | None:
        if not factory.runs_dynamic_shapes and not _is_static(layer):
            return "its shapes depend on data"
        return assignment.refusal(factory, layer)

    result = Assignment(network, assignment.factories, refusal)
    pairs = zip(assignment.network.layers, network.layers, strict=True)
    result.factory_of = {copy: assignment.factory_of[layer] for layer, copy in pairs if layer.computes}
    for layer, factory in list(result.factory_of.items()):
        if layer in network and not factory.runs_dynamic_shapes and not _is_static(layer):
            result.place(layer)
    if result.blockers:
        raise UnsupportedError(bulleted("add 'CpuRef' to the backends as a fallback for:", result.blockers))
    for factory in assignment.factories:
        if share := [layer for layer in network.layers if result.factory_of.get(layer) is factory]:
            factory.lower(network, share)
            result.factory_of = {each: result.factory_of.get(each, factory) for each in network.layers if each.computes}
    return result


def _is_static(layer: Layer) -> bool:
    return all(slot.info.is_static for slot in [*layer.sources, *layer.outputs] if slot)
