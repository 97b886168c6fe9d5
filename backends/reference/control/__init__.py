"""CpuRef's workloads for branches, loops and state."""
