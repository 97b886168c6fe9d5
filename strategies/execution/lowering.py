"""Turns a placed network and real input shapes into the layers that the backends run."""

import functools
from collections.abc import Mapping

from netwright.core import (
    DataLayout,
    Dim,
    InvalidArgumentError,
    IWorkloadFactory,
    Layer,
    Shape,
    UnsupportedError,
    ValidationError,
)
from netwright.core.errors import bulleted
from netwright.core.graph.inference import rule_faults
from netwright.core.graph.specialization import specialized
from netwright.core.rewriting.rewriter import Rewriter
from netwright.core.types.dims import format_shape
from netwright.strategies.execution.assignment import Assignment, Refusal
from netwright.strategies.layout.backend_layout import use_layout
from netwright.strategies.rules import fold_constants


def lowered(assignment: Assignment, sizes: Mapping[str, Dim], shapes: Mapping[str, Shape], folds: bool) -> Assignment:
    """Make a private copy for these input shapes, place it again with its real sizes, and let each backend lower it.

    With `folds`, what follows from the shapes alone is computed here, and not in every run.
    """
    network = specialized(assignment.network, sizes, shapes)
    try:
        if faults := [fault for layer in network.layers for fault in rule_faults(layer)]:
            raise ValidationError(faults)
        if folds and not all(info.is_static for info in assignment.network.input_infos.values()):
            Rewriter([fold_constants]).run(network.layers)
    except (ValidationError, InvalidArgumentError) as error:
        listed = ", ".join(f"{name!r} {format_shape(shape)}" for name, shape in shapes.items())
        raise InvalidArgumentError(f"the network cannot take the shapes {listed}: {error}") from None

    result = Assignment(network, assignment.factories, functools.partial(refusal_at_real_sizes, assignment.refusal))
    for layer in network.layers:
        if layer.computes and layer in network:
            result.place(layer)
    if result.blockers:
        raise UnsupportedError(bulleted("add 'CpuRef' to the backends as a fallback for:", result.blockers))
    for factory in assignment.factories:
        foreign = {layer for layer in network.layers if result.factory_of.get(layer) is not factory}
        if share := [layer for layer in network.layers if layer not in foreign]:
            if factory.layout:
                use_layout(DataLayout(factory.layout), share, factory.refusal)
            factory.lower(network, [layer for layer in network.layers if layer not in foreign])
            result.factory_of = {each: result.factory_of.get(each, factory) for each in network.layers if each.computes}
    return result


def refusal_at_real_sizes(refusal: Refusal, factory: IWorkloadFactory, layer: Layer) -> str | None:
    """Return what `refusal` says, or else refuse shapes that are still unknown, unless the backend takes such."""
    suits = factory.runs_dynamic_shapes or all(s.info.is_static for s in [*layer.connected_sources, *layer.outputs])
    return refusal(factory, layer) or (None if suits else "its shapes depend on data")
