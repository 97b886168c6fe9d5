"""Holds the kernels that choose elements by their values."""
