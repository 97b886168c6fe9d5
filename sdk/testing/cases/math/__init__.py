"""The cases for arithmetic, logic, products, reductions and searches."""
