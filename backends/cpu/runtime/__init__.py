"""Compiling kernels to machine code, caching it, and running it on a pool of threads."""
