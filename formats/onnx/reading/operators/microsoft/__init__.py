"""Holds the converters of the fused operators that ONNX Runtime's optimizers and model builders write.

Where their definitions leave something open, they follow ONNX Runtime's CPU kernels.
"""
