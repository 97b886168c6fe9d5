"""The cases for quantizing, dequantizing and packed weights."""
