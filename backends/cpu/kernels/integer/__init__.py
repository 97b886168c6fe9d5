"""Holds the kernels for 8-bit tensors. They give the same bits as `reference/integer`, on every target.

A stored byte less its tensor's zero point is a number of steps, and each step is worth the tensor's scale.
"""
