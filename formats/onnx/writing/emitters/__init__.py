"""Holds the emitters, in one module for each family of layers. Every module here is found and imported.

    @emits(L.FlattenDescriptor)
    def flatten(graph: Graph, descriptor: L.FlattenDescriptor, input: Value) -> Value:
        return graph.op("Flatten", input, axis=descriptor.axis)

An emitter takes a value, or None, for each input slot, and returns one for each output slot. It raises `Refusal`
for a variant that it cannot express exactly, and must be right for every opset from 7 on.

A function under `@decomposes(Descriptor)` is a decomposition that only ONNX needs, for a layer that is refused.
"""
