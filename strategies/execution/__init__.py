"""Turns a network into a model that runs.

The `executor` makes an `assignment` of layers to backends, and from it the `model`. For each set of input shapes,
`lowering` lets the backends rewrite their layers, and a `plan` gives them a `schedule` and `memory`. Each concurrent
run has a `context` of its own, with buffers and workloads.
"""
