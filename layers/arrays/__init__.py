"""Builds layers for NumPy's functions, ufuncs and indexing, so that slots act as arrays.

Each function here has the parameters of NumPy's, less those that layers cannot follow.
"""
