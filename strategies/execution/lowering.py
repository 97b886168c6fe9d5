"""Turns a placed network into the layers that the backends run."""

from collections.abc import Mapping

import attrs

from netwright import layers as L
from netwright.backends.common.lowering import run_passes
from netwright.core import DataLayout, Dim, INetwork, IWorkloadFactory, Layer, Proposal, Shape, ValidationError, rule
from netwright.core.graph.inference import rule_faults
from netwright.core.graph.specialization import specialized
from netwright.core.rewriting.rewriter import Rewriter
from netwright.core.runtime.binding import Binding
from netwright.strategies.execution.assignment import Assignment
from netwright.strategies.execution.shape_checks import Doubts, ShapeChecks
from netwright.strategies.execution.sizes import SizedDescriptor, Sizes
from netwright.strategies.layout.backend_layout import use_layout
from netwright.strategies.rules import fold_constants, share_key_heads
from netwright.strategies.rules.attention import recognize_widened_attention


def copied(assignment: Assignment) -> Assignment:
    """Make a private copy with the same sizes."""
    return attrs.evolve(_moved(assignment, assignment.network.copy()), doubts=assignment.doubts)


def at_sizes(assignment: Assignment, sizes: Mapping[str, int], shapes: Mapping[str, Shape], folds: bool) -> Assignment:
    """Make a private copy for one set of input shapes, or raise a `ValidationError` if it cannot take them.

    With `folds`, what follows from the shapes alone becomes constant.
    """
    ShapeChecks([doubt for doubt in assignment.doubts if doubt.names <= sizes.keys()]).check(Binding(sizes, {}))
    result = _moved(assignment, specialized(assignment.network, sizes, shapes))
    while True:
        network = result.network
        if faults := [fault for layer in network.layers for fault in rule_faults(layer)]:
            raise ValidationError(faults)
        found = _without_settled_names(network)
        if not found and (folds or _has_derived_sizes(network)):
            Rewriter([_fold]).run(network.layers)
            found = _without_settled_names(network)
        if not found:
            doubts = Doubts(Sizes(network))
            for layer in network.layers:
                doubts.add(layer)
            return attrs.evolve(result, doubts=list(doubts))
        result = _moved(result, specialized(network, found, {}))  # descriptors may hold those names too
        network.release_weights()


def lower(assignment: Assignment) -> None:
    """Let each backend rewrite its share of a private copy."""
    network = assignment.network
    for factory in assignment.factories:
        foreign = {layer for layer in network.layers if assignment.factory_of.get(layer) is not factory}
        if share := [layer for layer in network.layers if layer not in foreign]:
            if factory.widens_16_bit_floats:
                run_passes(network, share, [(recognize_widened_attention, _share_recognized_heads)])
                share = [layer for layer in network.layers if layer not in foreign]
            if factory.layout:
                use_layout(DataLayout(factory.layout), share, factory.refusal)
            factory.lower(network, [layer for layer in network.layers if layer not in foreign])
            assignment.factory_of |= {each: factory for each in network.layers if each.computes and each not in foreign}
    assignment.factory_of = {layer: factory for layer, factory in assignment.factory_of.items() if layer in network}


def _moved(assignment: Assignment, copy: INetwork) -> Assignment:
    by_name: dict[str, IWorkloadFactory] = {
        layer.name: factory for layer, factory in assignment.factory_of.items() if layer in assignment.network
    }
    factory_of = {layer: by_name[layer.name] for layer in copy.layers if layer.computes and layer.name in by_name}
    return Assignment(copy, assignment.factories, factory_of)


@rule()
def _fold(layer: Layer) -> Proposal:
    """Fold constants, but for the layers that name sizes."""
    return "it names sizes" if isinstance(layer.descriptor, SizedDescriptor) else fold_constants.propose(layer)


@rule(L.AttentionDescriptor)
def _share_recognized_heads(layer: Layer) -> Proposal:
    """Do for an Attention that only lowering has found what the Optimizer does for the others."""
    is_new = layer.provenance and layer.provenance.rule == recognize_widened_attention.name
    return share_key_heads.propose(layer) if is_new else "the Optimizer has seen it"


def _has_derived_sizes(network: INetwork) -> bool:
    return any(isinstance(each := layer.descriptor, SizedDescriptor) and not each.pauses for layer in network.layers)


def _without_settled_names(network: INetwork) -> dict[str, Dim]:
    """Remove the Sized layers whose inputs have come to have fixed shapes, and return what their names stand for."""
    found: dict[str, Dim] = {}
    for layer in network.layers:
        if isinstance(sized := layer.descriptor, SizedDescriptor) and (source := layer.source()).info.is_static:
            found |= {name: size for name, size in zip(sized.names, source.info.shape, strict=True) if name}
            with network.transaction():
                for slot in layer.output.consumers:
                    slot.connect(source)
                network.remove_layer(layer)
    return found
