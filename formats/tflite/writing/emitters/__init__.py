"""Turns layers into operators, with one module for each family of layers. Every module here is found and imported.

    @emits(L.SoftmaxDescriptor)
    def softmax(graph: Graph, layer: Layer, descriptor: L.SoftmaxDescriptor) -> None:
        check_type(layer.source(), DataType.FLOAT32)
        graph.add("SOFTMAX", layer.sources, layer.outputs, beta=descriptor.beta)

An emitter raises `Refusal` for a variant that LiteRT's kernels cannot compute exactly. The layer is then decomposed.
"""
