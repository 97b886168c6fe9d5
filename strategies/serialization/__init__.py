"""Writes and reads `.nw` files, whose format docs/formats.md specifies.

`serializer` and `reader` turn a network into JSON data and tensors and back, with `codec` for each layer's parameters.
`container` keeps those in a safetensors file.
"""
