"""Lowers CpuAcc's share of a network to fused layers. Each pass runs to its end before the next begins."""

from collections.abc import Sequence

from netwright.backends.common.elementwise_fusion import chain_rule
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.passes import (
    attention,
    convolution,
    integer,
    inverted_residual,
    packed,
    products,
    resize,
    tables,
)
from netwright.core import IRule


def passes_for(target: Target) -> Sequence[Sequence[IRule]]:
    """List the rules of each pass."""
    return (
        (integer.fuse_clamp, integer.keep_unclamped),
        (tables.tabulate,),
        (integer.fuse_cast, integer.fuse_epilogue),
        (attention.attend_in_place,),
        (resize.resize_into_concat,),
        (packed.read_packed,),
        (products.read_half_weights, products.multiply_by_computed_weights, products.gather_before_widening),
        (convolution.start_fusion, convolution.fuse_epilogue),
        (inverted_residual.fusion_rule(target),),
        (chain_rule(most_links=16, most_inputs=8),),  # more addresses and values would not stay in registers
    )
