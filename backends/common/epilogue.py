"""Fuses elementwise layers into the layer before them, the head, whose kernel applies them before it stores a result.

convolution(x, w) -> add(., residual) -> relu(.)

head: the convolution        values: 0 the head's result, 1 the residual, 2 the sum, 3 the output
Epilogue(links=(Link(add, (0, 1)), Link(relu, (2,))), operands=(WHOLE,))
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto

import attrs

from netwright import layers as L
from netwright.backends.common.elementwise_fusion import ChainDescriptor, links_of, renumbered
from netwright.backends.common.formulas import ELEMENTWISE, Formulas, Link, formula
from netwright.core import BaseDescriptor, IRule, Layer, Patch, Proposal, Shape, TensorInfo, dims, layer_type, rule


class Broadcast(Enum):
    """How an operand of an epilogue covers the head's result. A channel is a position along the last axis."""

    SCALAR = auto()
    PER_CHANNEL = auto()
    WHOLE = auto()
    OTHER = auto()

    @staticmethod
    def of(shape: Shape, result: Shape) -> Broadcast:
        """Classify a shape that broadcasts to `result`."""
        full = (1,) * (len(result) - len(shape)) + shape
        if all(size == 1 for size in full[:-1]):
            if full[-1:] in ((), (1,)):
                return Broadcast.SCALAR
            return Broadcast.PER_CHANNEL if dims.same_shape(full[-1:], result[-1:]) else Broadcast.OTHER
        return Broadcast.WHOLE if dims.same_shape(full, result) else Broadcast.OTHER


@attrs.frozen
class Epilogue:
    """A chain of elementwise layers, whose inputs are the head's result and then the `operands`."""

    links: tuple[Link, ...] = ()
    operands: tuple[Broadcast, ...] = ()

    def then(self, later: Epilogue) -> Epilogue:
        """The epilogue that applies this one and then `later`. Their operands follow each other too."""
        own, inputs = 1 + len(self.operands), 1 + len(self.operands) + len(later.operands)
        result = inputs + len(self.links) - 1 if self.links else 0
        first = renumbered(self.links, range(own), inputs)
        second = renumbered(later.links, [result, *range(own, inputs)], inputs + len(first))
        return Epilogue(first + second, self.operands + later.operands)


@layer_type()
class BaseFusedDescriptor(BaseDescriptor):
    """The layer `head` on the first `head_inputs` inputs, and then `epilogue`, whose operands are the other inputs."""

    head: BaseDescriptor
    head_inputs: int = 3
    epilogue: Epilogue = Epilogue()


def epilogue_rule(fuse: Callable[[Layer, Epilogue], BaseFusedDescriptor | None], formulas: Formulas = formula) -> IRule:
    """Make the rule that fuses an elementwise layer, or a chain, into a layer whose result only it reads.

    Args:
        fuse: given that layer and the reader as an epilogue, it returns the two as one, or None if no kernel can.
        formulas: the elementwise layers that the backend can emit.
    """

    @rule(*ELEMENTWISE, ChainDescriptor)
    def fuse_epilogue(layer: Layer) -> Proposal:
        if not (links := links_of(layer, formulas)):
            return "it has no floating-point formula"
        sources = layer.connected_sources
        # The latest producer takes it, so that the other inputs are ready as they were.
        for joint in sorted(sources, key=lambda source: -source.layer.guid):
            if not _is_like(joint.info, layer.output.info) or any(slot.layer is not layer for slot in joint.consumers):
                continue
            _, *operands = inputs = list(dict.fromkeys([joint, *sources]))
            kinds = tuple(Broadcast.of(each.info.shape, joint.info.shape) for each in operands)
            if fused := fuse(joint.layer, Epilogue(renumbered(links, map(inputs.index, sources), len(inputs)), kinds)):
                patch, kept = Patch(joint.layer, layer), fused.head_inputs + len(fused.epilogue.operands) - len(kinds)
                taps = *patch.tap_inputs(joint.layer)[:kept], *map(patch.tap, operands)
                return patch.replace(layer.output, L.apply_many(fused, *taps)[0])
        return "it is not the only reader of a result of its own shape that a kernel can go on from"

    return fuse_epilogue


def _is_like(first: TensorInfo, second: TensorInfo) -> bool:
    return first == second and dims.same_shape(first.shape, second.shape)
