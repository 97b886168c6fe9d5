"""Writes ONNX files.

`writer` fits a copy of the network to the format. `networks` then calls an emitter for each layer, which adds nodes
to a `graph`. `guards` and `unsigned_weights` adjust that for ONNX Runtime, `encoding` makes protobuf messages of it,
and `files` saves them.
"""
