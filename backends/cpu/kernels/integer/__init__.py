"""Kernels for 8-bit tensors. They give the same bits as `reference/integer`, on every target."""
