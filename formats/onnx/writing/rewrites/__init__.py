"""Rewrites that only ONNX needs, under `@REWRITES.of(Descriptor)`. Every module here is found and imported."""
