"""Compiles kernels to machine code, caches it, and runs it on a pool of threads."""
