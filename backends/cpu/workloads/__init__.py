"""Says what CpuAcc supports, and picks the kernels of each layer. Importing a module registers its workloads."""
