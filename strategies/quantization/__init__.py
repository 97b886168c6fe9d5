"""Post-training quantization. `quantizer` has the steps in order, and each has a module of its own."""

from netwright.strategies.quantization.quantizer import Quantizer, quantize
from netwright.strategies.quantization.report import QuantizationReport

__all__ = ["QuantizationReport", "Quantizer", "quantize"]
