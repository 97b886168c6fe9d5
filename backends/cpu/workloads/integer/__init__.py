"""Runs layers on 8-bit tensors. Each picks the arithmetic that CpuRef uses for its rounding, or refuses."""
