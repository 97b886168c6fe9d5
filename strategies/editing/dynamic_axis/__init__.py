"""Turns a fixed axis of the inputs into a named dimension, for `free_dimension`.

`dimension` knows where that axis lies in each tensor, `propagation` rewrites the layers that have its old size baked
in, and `equivalence` runs the result beside the original, with the help of `sample_runs`.
"""
