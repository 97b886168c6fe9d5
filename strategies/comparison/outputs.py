"""Comparing two networks by their outputs alone, for when their layers have little in common."""

from collections.abc import Mapping

import attrs
import numpy as np

from netwright.core import Array, BackendId, DataType, INetwork, TensorInfo
from netwright.core.progress import doing
from netwright.strategies.execution.executor import Executor
from netwright.strategies.verification.tolerance import ROUNDING

_ACCUMULATION = 10
"""A whole network rounds this many times more than one layer."""
_QUANTIZED_SHARE = 0.05
"""One step in an early layer grows to about this share of an output's range."""


@attrs.frozen
class OutputDifference:
    name: str
    error: float
    """The largest absolute difference. It is infinite if the types or shapes differ, or a NaN has come or gone."""
    allowed: float

    @property
    def is_too_large(self) -> bool:
        return self.error > self.allowed


@doing("Running")
def results_of(network: INetwork, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """On CpuRef, as the network stands."""
    results: dict[str, Array] = network.execute_strategy(Executor([BackendId.CpuRef])).run(inputs)
    return results


def differences(network: INetwork, before: Mapping[str, Array], after: Mapping[str, Array]) -> list[OutputDifference]:
    """`before` are the results of `network`. Its least precise tensors decide what counts as rounding."""
    infos = _computed_types(network)
    rounding = _ACCUMULATION * max(
        ROUNDING.get(info.data_type, 0) for info in (*infos, TensorInfo((), DataType.FLOAT64))
    )
    is_quantized = any(info.quantization for info in infos)
    found = []
    for (name, old), new in zip(before.items(), after.values(), strict=True):
        info, wide = network.output_infos[name], old.astype(np.float64)
        finite = wide[np.isfinite(wide)]
        allowed = rounding * np.abs(finite).max(initial=0) if info.data_type.is_float else 0
        if is_quantized and finite.size and (info.data_type.is_float or info.quantization):
            allowed = max(allowed, _QUANTIZED_SHARE * np.ptp(finite), bool(info.quantization))
        found.append(OutputDifference(name, _error(old, new), float(allowed)))
    return found


def _computed_types(network: INetwork) -> list[TensorInfo]:
    inner = [info for layer in network.layers for body in layer.bodies.values() for info in _computed_types(body)]
    return inner + [slot.info for layer in network.layers if layer.computes for slot in layer.outputs]


def _error(old: Array, new: Array) -> float:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return np.inf
    differs = (old != new) & ((old == old) | (new == new))
    errors = np.abs(old[differs].astype(np.longdouble) - new[differs].astype(np.longdouble))
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))
