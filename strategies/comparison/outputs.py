"""Compares two networks by their outputs alone, for when their layers have little in common."""

from collections.abc import Sequence

import attrs
import networkx as nx
import numpy as np

from netwright.core import Array, DataType, INetwork, Layer, Trait
from netwright.core.graph.traversal import with_bodies
from netwright.strategies.verification.tolerance import ROUNDING

_ACCUMULATION = 10
"""A whole network rounds this many times more than one layer."""
_QUANTIZED_SHARE = 0.05
"""One step in an early layer grows to about this share of an output's range."""
_APPROXIMATION = 4 * float(np.finfo(np.float32).eps)
"""Other runtimes' sigmoid and tanh are off by about this much, however small the result."""


@attrs.frozen
class OutputDifference:
    """How far one output has moved, and how far rounding could move it."""

    name: str
    error: float
    """The largest absolute difference. It is infinite if the types or shapes differ, or a NaN has come or gone."""
    allowed: float

    @property
    def is_too_large(self) -> bool:
        """Whether the error goes beyond rounding."""
        return self.error > self.allowed


def differences(
    network: INetwork, before: Sequence[Array], after: Sequence[Array], by_other_kernels: bool = False
) -> list[OutputDifference]:
    """Compare `before`, the outputs of `network`, with `after`. Its least precise tensors decide what is rounding.

    `by_other_kernels` says that `after` come from another runtime, which rounds in its own way in every layer.
    """
    infos = [slot.info for layer in with_bodies(network.layers) if layer.computes for slot in layer.outputs]
    kinds = [DataType.FLOAT64, *(info.data_type for info in infos)]
    rounding = _ACCUMULATION * max(ROUNDING.get(kind, 0) for kind in kinds)
    is_quantized = any(info.quantization for info in infos)
    found = []
    for (name, info), old, new in zip(network.output_infos.items(), before, after, strict=True):
        wide = old.astype(np.float64)
        finite = wide[np.isfinite(wide)]
        allowed = rounding * np.abs(finite).max(initial=0) if info.data_type.is_float else 0
        if is_quantized and finite.size and (info.data_type.is_float or info.quantization):
            allowed = max(allowed, _QUANTIZED_SHARE * np.ptp(finite), bool(info.quantization))
        if by_other_kernels:
            allowed = max(allowed, _allowed_to_other_kernels(network.outputs[name], is_quantized))
        found.append(OutputDifference(name, _error(old, new), float(allowed)))
    return found


def _allowed_to_other_kernels(output: Layer, is_quantized: bool) -> float:
    """Return the error that another runtime may have in an output.

    It has no limit after a choice among quantized values, where ties are common and one step decides them.
    """
    info = output.source().info
    upstream = nx.ancestors(output.network.graph, output) if is_quantized else ()
    if any(Trait.CHOOSES in each.descriptor.traits for each in upstream):
        return np.inf
    if info.quantization:
        return _QUANTIZED_SHARE * (1 << min(8 * info.data_type.numpy.itemsize, 16))
    return _APPROXIMATION if info.data_type.is_float else 0


def _error(old: Array, new: Array) -> float:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return np.inf
    differs = (old != new) & ((old == old) | (new == new))
    errors = np.abs(old[differs].astype(np.longdouble) - new[differs].astype(np.longdouble))
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))
