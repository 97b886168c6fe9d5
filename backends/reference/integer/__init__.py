"""Computes quantized layers on their stored integers, bit for bit as the source runtime does.

A module with a family's name holds that family's kernels. A quantized layer without a kernel is dequantized, computed
on real numbers and quantized again.
"""
