"""Holds the converters, in a module for each family of layers. Importing it imports and registers them all.

    @converts("SOFTMAX")
    def softmax(node: Node) -> OutputSlot:
        return L.softmax(node.input(), beta=node.option("beta"), requantize=node.requantization())

A converter builds with the functions of `netwright.layers`, and returns the operator's output or a sequence of
them. The reader names layers and tensors, drops unused constants and reports errors. `node.refuse(...)` undoes
what the converter built, and the operator is kept as a StandIn.
"""

from netwright.core.importing import import_package
from netwright.formats.tflite.reading.node import registry

import_package(__name__)
converters = registry.converters()
