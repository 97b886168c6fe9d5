"""CpuRef's workloads for reshaping, slicing, joining, indexing and casting."""
