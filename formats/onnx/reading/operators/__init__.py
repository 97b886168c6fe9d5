"""Holds the converters, in a module for each family of layers. Importing it imports and registers them all.

    @converts("Flatten")
    def flatten(node: Node) -> OutputSlot:
        return L.flatten(node.input(), node.integer("axis"))

A converter builds with the functions of `netwright.layers`, and returns the node's output or a sequence of
them. The reader names layers and tensors, drops unused constants and reports errors. `node.refuse(...)` undoes
what the converter built; the node is then inlined if ONNX defines it as a function, or else kept as a StandIn.
"""

from netwright.core.importing import import_package
from netwright.formats.onnx.reading.node import registry

import_package(__name__)
converters = registry.converters()
