"""CpuRef's workloads for quantizing, dequantizing and packed weights."""
