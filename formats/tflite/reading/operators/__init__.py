"""Converters, one module for each family of operators. Every module here is found and imported.

    @converts("SOFTMAX")
    def softmax(node: Node) -> OutputSlot:
        return L.softmax(node.input(), beta=node.option("beta"), requantize=node.requantization())

A converter builds with the functions of `netwright.layers`, and returns the operator's output or a sequence of
them. The reader names layers and tensors, drops unused constants and reports errors. `node.refuse(...)` undoes
what the converter built, and the operator is kept as a StandIn.
"""
