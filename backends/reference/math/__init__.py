"""CpuRef's workloads for arithmetic, logic, products, reductions and searches."""
