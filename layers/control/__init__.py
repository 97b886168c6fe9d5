"""Declares the layers for branches, loops and state."""
