"""Declares the layers for arithmetic, logic, products, reductions and searches."""
