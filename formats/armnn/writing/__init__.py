"""Writes `.armnn` files.

`writer` fits a copy of the network to the format. An emitter for each layer then adds Arm NN's layers to a `graph`,
which refuses what `support` rules out. `integers` and `guards` work around Arm NN's faults, and `encoding` makes the
bytes.
"""
