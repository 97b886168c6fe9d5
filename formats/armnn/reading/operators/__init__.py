"""Holds the converters, in a module for each family of layers. Importing it imports and registers them all.

A converter builds with the functions of `netwright.layers`, and returns the layer's outputs. The reader names them and
gives them the shapes and scales that the file declares. Raising `Refusal` keeps the layer as a StandIn.
"""

from netwright.core.importing import import_package
from netwright.formats.armnn.reading.node import registry

import_package(__name__)
converters = registry.converters()
