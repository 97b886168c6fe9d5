"""Says what the OpenCL backends support, and picks each layer's kernels. Importing a module registers workloads."""
