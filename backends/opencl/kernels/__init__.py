"""Holds the kernel templates. Each is a function from views to a `Kernel`, which both backends use."""
