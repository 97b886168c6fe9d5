"""Reads ONNX files.

`reader` opens the file (`source`) and starts a `graph.GraphReader`, which walks over the nodes. It hands each, as a
`node.Node`, to its converter in `operators`, and keeps the resulting tensors in its `scope.Scope`. What has no layers
becomes a StandIn, which `rereading` tries again after an edit.
"""
