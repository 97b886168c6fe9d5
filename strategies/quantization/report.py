"""Finds how much of a quantized network's error each layer causes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import DataType, INetwork, Layer, OutputSlot, TensorInfo
from netwright.strategies.execution.executor import Executor
from netwright.strategies.quantization.calibration import Progress, Samples
from netwright.strategies.quantization.conversion import Converter, real
from netwright.strategies.quantization.scoring import outputs_of, relative_error
from netwright.strategies.tables import aligned
from netwright.strategies.toolkit.transformer import Transformer

_PROBED_SAMPLES = 6
_SHOWN_ROWS = 10


@attrs.frozen
class QuantizationRow:
    """One layer of a `QuantizationReport`."""

    name: str
    type_name: str
    precision: DataType
    """What it computes in now."""
    error: float
    """The relative RMS error of the outputs when this layer alone is in int8."""


@attrs.frozen(repr=False)
class QuantizationReport:
    """How close a quantized network is to the float one, and which layers keep it from being closer."""

    rows: Sequence[QuantizationRow]
    """The layers that round in int8, the worst first."""
    output_error: float
    """The RMS error of the worst output, relative to that output's own RMS."""
    agreement: float | None
    """The share of the first output's rows that keep their top class. None if it has no classes."""
    samples: int
    """How many samples these two figures come from."""
    is_held_out: bool
    """Whether those were set aside for a budget. If not, they are among those that the scales were fitted to."""

    @property
    def errors(self) -> dict[str, float]:
        """Each row's error, by the layer's name."""
        return {row.name: row.error for row in self.rows}

    def table(self, rows: int | None = None) -> str:
        """Lay out the first `rows`, or all."""
        cells = [(f"{row.error:.2%}", str(row.precision), row.type_name, row.name) for row in self.rows[:rows]]
        return aligned([("Error", "Now", "Type", "Layer"), *cells], numbers=1)

    def __repr__(self) -> str:
        agreement = "" if self.agreement is None else f", and the top class agrees on {self.agreement:.1%}"
        wide = sum(row.precision is not DataType.INT8 for row in self.rows)
        return (
            f"On {self.samples} {'held-out' if self.is_held_out else 'calibration'} samples, the outputs are off by "
            f"{self.output_error:.2%}{agreement}.\n{wide} of {len(self.rows)} layers are not in int8.\n\n"
            + self.table(_SHOWN_ROWS)
        )


def layer_errors(
    network: INetwork, layers: Sequence[Layer], converter: Converter, samples: Samples, progress: Progress
) -> dict[Layer, float]:
    """Measure the outputs' error with each of `layers` alone in int8. The worst comes first."""
    probe = _Probe({layer: number for number, layer in enumerate(layers)}, converter, network.unique_name("switch"))
    model = network.execute_strategy(probe).execute_strategy(Executor(threads=1))
    few = list(samples.spread(_PROBED_SAMPLES))

    def switched(number: int) -> Iterable[Mapping[str, Any]]:
        return ({**sample, probe.switch_name: np.int32(number)} for sample in few)

    exact, errors = outputs_of(model, switched(-1)), {}
    for number, layer in enumerate(layers):
        errors[layer] = relative_error(exact, outputs_of(model, switched(number)))
        progress("ranking layers", number + 1, len(layers))
    return dict(sorted(errors.items(), key=lambda pair: -pair[1]))


class _Probe(Transformer):
    """Puts an integer layer beside each float one, and adds an input that picks one of them. It compiles only once."""

    def __init__(self, numbers: Mapping[Layer, int], converter: Converter, switch_name: str) -> None:
        self._numbers, self._converter, self.switch_name = numbers, converter, switch_name

    def start_strategy(self, network: INetwork) -> None:
        unused = 1 + max((layer.binding_id or 0 for layer in network.inputs), default=0)
        self._switch = self.new_network.add_input(self.switch_name, TensorInfo((), DataType.INT32), unused)

    def default(self, layer: Layer, *inputs: Any) -> Any:
        exact = super().default(layer, *inputs)
        if layer not in self._numbers:
            return exact
        rounded: OutputSlot = real(self._converter.integer_layer(layer, inputs, DataType.INT8)[0])
        return L.where(L.equal(self._switch, self._numbers[layer]), rounded, exact)
