"""Holds the emitters, in one module for each family of layers. Every module here is found and imported.

    @emits(L.QuantizeDescriptor)
    def quantize(graph: Graph, layer: Layer, _: L.QuantizeDescriptor) -> Tensor:
        return graph.add("Quantize", [graph.read(layer.source())], output_info(layer))

An emitter returns a tensor for each output slot, or raises `Refusal`. Its message calls Arm NN "it".
A function under `@decomposes(Descriptor)` is a decomposition that only Arm NN needs, for a layer that is refused.
"""
