"""Turns CpuAcc's workloads into an object file, for any of the processors that its kernels are written for."""
