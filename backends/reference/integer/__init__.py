"""Kernels that compute quantized layers on their stored integers, bit for bit as the source runtime does."""

from netwright.backends.reference.integer import arithmetic, averages, functions, normalizations, sums
from netwright.backends.reference.integer.registry import Call, run_kernel

__all__ = ["Call", "arithmetic", "averages", "functions", "normalizations", "run_kernel", "sums"]
