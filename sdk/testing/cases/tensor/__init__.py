"""The cases for reshaping, slicing, joining, indexing and casting."""
