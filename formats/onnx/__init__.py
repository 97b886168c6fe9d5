"""The ONNX format. `operators` holds a converter for each operator that layers can express."""
