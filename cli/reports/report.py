"""Defines a report, and turns one into JSON's values."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import Enum
from typing import Any

import attrs
import numpy as np

from netwright.core import Fault, INetwork, Layer, SymbolicDim, TensorInfo
from netwright.core.graph.listing import format_parameters
from netwright.strategies.comparison.result import Comparison, ComparisonRow, QuantizationLoss
from netwright.strategies.profiling.cost import Cost, CostRow, ScopeCost
from netwright.strategies.profiling.result import Profile, ProfileRow, ScopeRow
from netwright.strategies.quantization.report import QuantizationReport, QuantizationRow

# The keys of the library's results, which are promised, while their classes may gain fields.
_KEYS: dict[type, str] = {
    Fault: "layer layer_type origin cause",
    Comparison: "rows unpaired first_divergence",
    ComparisonRow: "tensor layers origins rules backend own_error inherited_error total_error magnitude symptom "
    "diverges quantization",
    QuantizationLoss: "step own total own_steps total_steps clipped",
    QuantizationReport: "rows output_error agreement samples is_held_out",
    QuantizationRow: "name type_name precision error",
    Cost: "macs parameters parameter_bytes peak_bytes unknown_at rows scopes",
    CostRow: "name type_name scope macs parameters parameter_bytes output_bytes live_bytes",
    ScopeCost: "macs parameters parameter_bytes peak_bytes layer_count",
    Profile: "rows scopes fallbacks edges seconds runs threads tensor_bytes",
    ProfileRow: "layers scope workloads backend is_layout is_transfer seconds operations gflops output_bytes "
    "weight_bytes",
    ScopeRow: "seconds own_seconds share operations gflops layer_count",
}


class Report(ABC):
    """What a subcommand has found, as an attrs class. Private fields only choose what the text shows."""

    @abstractmethod
    def show(self) -> None:
        """Print it as text."""


def as_json(value: object) -> Any:
    """Convert a report, or any part of one, to what strict JSON can hold."""
    match value:
        case Enum():
            return value.value
        case np.generic():
            return as_json(value.item())
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case None | int() | float() | str():
            return value
        case SymbolicDim():
            return value.name or str(value)
        case os.PathLike():
            return os.fspath(value)
        case bytes():
            return {"bytes": len(value)}
        case TensorInfo():
            parts = {"data_type": str(value.data_type), "shape": value.shape, "quantization": value.quantization}
            return as_json(parts if value.is_declared else dict.fromkeys(parts))
        case INetwork():
            return [_layer(layer) for layer in value.layers]
        case Mapping():
            return {str(key): as_json(each) for key, each in value.items()}
        case list() | tuple():
            return [as_json(each) for each in value]
    kind: Any = type(value)
    if not attrs.has(kind):  # in the metadata from a plug-in's reader, say
        return str(value)
    keys = _KEYS[kind].split() if kind in _KEYS else [key for key in attrs.fields_dict(kind) if key[0] != "_"]
    return {key: as_json(getattr(value, key)) for key in keys}


def _layer(layer: Layer) -> Any:
    return as_json(
        {
            "name": layer.name,
            "type": layer.type_name,
            "scope": layer.scope,
            "inputs": {slot.name: None if slot.source is None else slot.source.name for slot in layer.inputs},
            "outputs": {slot.name: slot.info for slot in layer.outputs},
            "parameters": dict(each.split("=", 1) for each in format_parameters(layer)) if layer.computes else {},
            "bodies": layer.bodies,
        }
    )
