"""Converters, one module for each family of layers. Every module here is found and imported.

A converter builds with the functions of `netwright.layers`, and returns the layer's outputs. The reader names them and
gives them the shapes and scales that the file declares. `node.refuse(...)` keeps the layer as a StandIn.
"""
