"""CpuRef's workloads for convolution, pooling, normalization, activation, attention and recurrence."""
