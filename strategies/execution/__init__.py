"""Turns a network into a model that runs.

The `executor` makes an `assignment` of layers to backends, in which every size has a name (`sizes`), and from it the
`model`. `lowering` lets the backends rewrite their layers, and a `plan` gives them a `schedule` and `memory`: once, for
all shapes. Each concurrent run has a `context` of its own, with `tensors` and a `stage` of workloads for each stretch
between sizes that depend on data. A stage is bound to each new set of sizes, after the `shape_checks`.
"""
