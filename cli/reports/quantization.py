"""The report on quantizing a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import attrs

from netwright.cli.printing import say
from netwright.cli.reports.models import Binding, Counts, inputs_of, outputs_of, show_bindings
from netwright.cli.reports.report import Report
from netwright.core import INetwork
from netwright.strategies.quantization.report import QuantizationReport
from netwright.strategies.summary import Summary


@attrs.frozen(kw_only=True)
class Quantizing(Report):
    """The report of `quantize`."""

    written: Path
    picture: Path | None
    inputs: Sequence[Binding]
    outputs: Sequence[Binding]
    samples: int
    files: int
    """How many the folder has. `samples` of them were used."""
    parameter_bytes: Counts
    report: QuantizationReport | None

    @classmethod
    def of(
        cls,
        network: INetwork,
        quantized: INetwork,
        written: Path,
        picture: Path | None,
        samples: int,
        files: int,
        report: QuantizationReport | None,
    ) -> Self:
        """Describe what has become of `network`."""
        return cls(
            written=written,
            picture=picture,
            inputs=inputs_of(quantized),
            outputs=outputs_of(quantized),
            samples=samples,
            files=files,
            parameter_bytes=Counts(Summary(network).parameter_bytes, Summary(quantized).parameter_bytes),
            report=report,
        )

    def show(self) -> None:
        if self.samples:
            rest = f" of {self.files:,}; --samples sets how many" * (self.samples < self.files)
            say(f"Calibrated on {self.samples:,} file(s){rest}")
        show_bindings("Inputs", self.inputs)
        show_bindings("Outputs", self.outputs)
        say(f"Bytes of parameters: {self.parameter_bytes}")
        if self.report:
            say(str(self.report))
        for path in filter(None, (self.written, self.picture)):
            say(f"Wrote {path}")
