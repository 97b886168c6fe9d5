"""The elementwise layers that OpenCL kernels can chain."""

from collections.abc import Sequence

from netwright.backends import chains, formulas
from netwright.backends.formulas import Link
from netwright.backends.opencl.values import ClValue
from netwright.core import Layer


def links_of(layer: Layer) -> tuple[Link, ...]:
    """The layer as a chain, which is empty if it cannot be one."""
    return chains.links_of(layer)


def evaluate_chain(links: Sequence[Link], inputs: Sequence[ClValue]) -> ClValue:
    return formulas.evaluate_chain(links, inputs)
