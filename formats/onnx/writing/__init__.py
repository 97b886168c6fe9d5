"""Writing an ONNX file: the graph under construction, an emitter for each layer type, and rewrites."""
