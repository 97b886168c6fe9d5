"""The layers for arithmetic, logic, products, reductions and searches."""
