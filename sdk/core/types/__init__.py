"""Tensor types: shapes, data types, layouts and quantization, and constant data."""
