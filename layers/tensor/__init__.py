"""Declares the layers for reshaping, slicing, joining, indexing and casting."""
