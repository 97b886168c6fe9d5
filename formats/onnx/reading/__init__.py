"""Reads ONNX files. `operators` has a converter for each operator that layers can express."""
