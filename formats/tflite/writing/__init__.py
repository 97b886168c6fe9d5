"""Writes networks as TFLite files. `writer` runs these steps:

1. `decompositions` replace each layer that the `emitters` refuse.
2. `layout` and `network_passes` simplify the result.
3. The `emitters` turn the layers into the operators of a `graph`, and `signatures` links the graphs.
4. `operator_passes` and `packed` change the operators.
5. `metadata` and `memory_plan` add their entries, and `encoding` writes the bytes.
"""
